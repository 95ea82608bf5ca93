"""scikit-learn's penalized linear models, on the exact solvers. Each converts `alpha` to a penalty on the mean loss."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fastml._inputs.design import Design, as_design
from fastml._inputs.numbers import as_weights
from fastml._inputs.options import as_count, as_non_negative, as_positive, check_choice
from fastml._warnings import warn
from fastml.estimators._checks import ConvergenceWarning, as_checked_features, as_matching_features, record_features
from fastml.estimators._linear_model import LinearClassifier, LinearModel, LinearRegressor, check_same_classes
from fastml.linear._arguments import (
    ClassWeight,
    InitialModel,
    RandomSeed,
    as_model,
    as_problem,
    compute_penalty_strengths,
)
from fastml.linear._exact.objective import Penalty
from fastml.linear._exact.strategy import ExactFit, ExactPlan
from fastml.linear._options import describe_failure
from fastml.linear._problem import Problem

_DEFAULT_MAX_ITER = 1000


class PenalizedModel(LinearModel):
    """A subclass sets `loss`, and may override the class attributes with parameters."""

    loss: ClassVar[str]
    _penalizes_total_loss: ClassVar[bool]  # If not, the mean loss.
    # All of scikit-learn's solvers have one optimum, so their names are accepted, and change nothing.
    _solver_names: ClassVar[tuple[str, ...]] = ("auto",)
    solver = "auto"
    l1_ratio = 0.0
    warm_start = False
    positive = False

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. It raises a `ConvergenceWarning` unless the objective is certified to be within `tol`."""
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        design = as_matching_features(self, X, as_design) if is_warm_start else as_checked_features(X, as_design)
        self._fit_design(design, y, sample_weight, is_warm_start)
        record_features(self, X, design)
        return self

    def _fit_design(self, design: Design, y: ArrayLike, sample_weight: ArrayLike | None, is_warm_start: bool) -> None:
        raise NotImplementedError

    def _solve(self, problem: Problem, total_weight: float, start: InitialModel | None) -> ExactFit:
        """Run an exact solver, and warn unless it converges."""
        problem.check_excluded_rows()
        plan = self._build_plan(total_weight if self._penalizes_total_loss else 1.0)
        exact_fit = ExactFit(problem, plan)
        exact_fit.run(None if start is None else as_model(start, problem, "coef_", "intercept_"), lambda: False)
        if not exact_fit.converged:
            warn(describe_failure(plan.solver, len(exact_fit.history), plan.max_iter), ConvergenceWarning)
        return exact_fit

    def _get_alpha(self) -> float:
        return as_non_negative(self.alpha, "alpha")

    def _build_plan(self, total_weight: float) -> ExactPlan:
        check_choice(self.solver, "solver", self._solver_names)
        if self.positive:
            raise ValueError("positive=True is not supported; coefficients may have either sign")
        penalty = Penalty(*compute_penalty_strengths("elasticnet", self._get_alpha() / total_weight, self.l1_ratio))
        max_iter = _DEFAULT_MAX_ITER if self.max_iter is None else as_count(self.max_iter, "max_iter")
        return ExactPlan("auto", penalty, bool(self.fit_intercept), as_non_negative(self.tol, "tol"), max_iter)


def _sum_weights(design: Design, sample_weight: ArrayLike | None) -> float:
    weights = as_weights(sample_weight)
    return design.shape[0] if weights is None else float(weights.sum(dtype=np.float64))


class PenalizedRegressor(LinearRegressor, PenalizedModel):
    """Each column of `y` is fitted separately."""

    loss = "squared"

    def _fit_design(self, design: Design, y: ArrayLike, sample_weight: ArrayLike | None, is_warm_start: bool) -> None:
        is_matrix = len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) == 2
        columns = np.asarray(y).T if is_matrix else [self._check_targets(y)]
        starts: list[InitialModel | None] = [None] * len(columns)
        if is_warm_start and len(np.atleast_2d(self.coef_)) == len(columns):
            starts = [
                InitialModel(*pair)
                for pair in zip(np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_), strict=True)
            ]
        models = []
        iteration_counts = []
        converged = True
        for column, start in zip(columns, starts, strict=True):
            problem, _ = as_problem(design, column, self.loss, 1.0, sample_weight)
            exact_fit = self._solve(problem, _sum_weights(design, sample_weight), start)
            models.append(exact_fit.model)
            iteration_counts.append(len(exact_fit.history))
            converged &= exact_fit.converged
        coef = np.concatenate([model.coef for model in models])
        intercept = np.concatenate([model.intercept for model in models])
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = intercept if is_matrix else intercept[0]
        self.n_iter_ = iteration_counts[0] if len(coef) == 1 else np.array(iteration_counts)
        self.converged_ = converged

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class LogisticRegression(LinearClassifier, PenalizedModel):
    """Minimises the total log loss plus alpha·(l1_ratio·‖coef‖₁ + (1 - l1_ratio)·‖coef‖²/2).

    `C`, if given, sets `alpha` to its inverse. `solver`, `random_state` and `verbose` change nothing.

    Examples
    --------
    >>> LogisticRegression().fit([[0], [1], [9], [10]], ["low", "low", "high", "high"]).predict([[8]]).tolist()
    ['high']
    """

    loss = "logistic"
    class_weight: ClassWeight
    _penalizes_total_loss = True
    _solver_names = ("auto", "lbfgs", "liblinear", "newton-cd", "newton-cg", "newton-cholesky", "sag", "saga")

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        C: float | None = None,
        l1_ratio: float = 0.0,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        class_weight: ClassWeight = None,
        random_state: RandomSeed = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _get_alpha(self) -> float:
        if self.C is None:
            return super()._get_alpha()
        return 0.0 if np.inf == self.C else 1 / as_positive(self.C, "C")

    def _fit_design(self, design: Design, y: ArrayLike, sample_weight: ArrayLike | None, is_warm_start: bool) -> None:
        targets = self._check_targets(y)
        problem, classes = as_problem(design, targets, self.loss, 1.0, sample_weight, self.class_weight)
        assert classes is not None
        if is_warm_start:
            check_same_classes(self.classes_, targets, sample_weight)
        total_weight = _sum_weights(design, sample_weight)  # Balanced class weights keep the total.
        if isinstance(self.class_weight, Mapping):
            factors = [self.class_weight.get(label, 1) for label in classes.tolist()]
            total_weight = (np.bincount(problem.targets, as_weights(sample_weight), classes.size) * factors).sum()
        start = InitialModel(self.coef_, self.intercept_) if is_warm_start else None
        exact_fit = self._solve(problem, total_weight, start)
        self.coef_, self.intercept_ = exact_fit.model
        self.classes_ = classes
        self.n_iter_ = np.array([len(exact_fit.history)])
        self.converged_ = exact_fit.converged


class Ridge(PenalizedRegressor):
    """Minimises the total squared error plus alpha·‖coef‖². `copy_X`, `solver` and `random_state` change nothing.

    Examples
    --------
    >>> Ridge(alpha=2).fit([[0], [1], [2]], [0, 2, 4]).coef_.round(6)
    array([1.])
    """

    _penalizes_total_loss = True
    _solver_names = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga")

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: RandomSeed = None,
    ) -> None:
        self._store_parameters(locals())


class ElasticNet(PenalizedRegressor):
    """Minimises half the mean squared error plus alpha·(l1_ratio·‖coef‖₁ + (1 - l1_ratio)·‖coef‖²/2).

    `precompute`, `copy_X`, `random_state` and `selection` change nothing.

    Examples
    --------
    >>> ElasticNet().fit([[-1], [1]], [-2, 2]).coef_.round(6)
    array([1.])
    """

    _penalizes_total_loss = False

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: bool | ArrayLike = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: RandomSeed = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())


class Lasso(ElasticNet):
    """`ElasticNet` with an `l1_ratio` of 1.

    Examples
    --------
    >>> Lasso().fit([[-1, 0.1], [1, 0]], [-2, 2]).coef_.round(6)
    array([1., 0.])
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: bool | ArrayLike = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: RandomSeed = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())
