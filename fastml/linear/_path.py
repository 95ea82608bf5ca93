"""Linear models for a sequence of penalties."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import as_column
from fastml._inputs.design import MAX_COEFFICIENTS, as_design
from fastml._inputs.numbers import as_floats
from fastml._inputs.options import as_count, as_non_negative, as_positive, check_choice
from fastml._runtime.arrays import Array
from fastml._warnings import ConvergenceWarning, warn
from fastml.linear._arguments import ClassWeight, as_fraction, as_problem, compute_penalty_strengths
from fastml.linear._exact.objective import Penalty
from fastml.linear._exact.path import PathSolver
from fastml.linear._exact.solver import NewtonSolver
from fastml.linear._exact.strategy import MIN_TOL, copy_included_rows

# No L2 penalty makes the coefficients 0, so its path starts where one with this ratio would, as in glmnet.
_MIN_L1_RATIO = 1e-3


@dataclass(frozen=True)
class RegularizationPath:
    """A linear model for each penalty, from the strongest to the weakest.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_alphas, n_features), or (n_alphas, n_classes, n_features) for over two classes
    intercepts : ndarray of shape (n_alphas,), or (n_alphas, n_classes)
    classes : ndarray or None
    converged : ndarray of shape (n_alphas,)
        Whether a certificate shows that the objective is within `tol` of the optimum.
    """

    alphas: Array
    coefs: Array
    intercepts: Array
    classes: Array | None
    converged: Array


def fit_regularization_path(
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: Literal["squared", "logistic"] = "squared",
    l1_ratio: float = 1.0,
    alphas: int | ArrayLike | None = None,
    eps: float = 1e-3,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> RegularizationPath:
    """Minimise the objective of `gradient_descent` for each `alpha`, starting from the model of the one before.

    Parameters
    ----------
    X, y, fit_intercept, sample_weight, class_weight
        As for `gradient_descent`.
    loss : {"squared", "logistic"}
    l1_ratio : float
        1 is the lasso, and 0 is ridge.
    alphas : int or array-like, optional
        The penalties, or their number, by default 100. They then decrease geometrically from the smallest that makes
        every coefficient 0.
    eps : float
        The last automatic penalty over the first.
    tol, max_iter
        For each penalty, as for an exact solver.

    Examples
    --------
    >>> path = fit_regularization_path([[-1], [1]], [-2, 2], alphas=[2, 1, 0.5])
    >>> path.coefs.ravel().round(6)
    array([0. , 1. , 1.5])
    """
    check_choice(loss, "loss", ("squared", "logistic"))
    design = as_design(X)
    problem, classes = as_problem(design, y, loss, 1.0, sample_weight, class_weight)
    problem.check_excluded_rows()
    ratio = as_fraction(l1_ratio, "l1_ratio", may_be_one=True)
    tol = max(as_non_negative(tol, "tol"), MIN_TOL)
    max_iter = as_count(max_iter, "max_iter")
    solver = PathSolver(NewtonSolver(copy_included_rows(problem), bool(fit_intercept), None), tol, max_iter)
    strengths = _choose_alphas(alphas, solver.max_l1 / max(ratio, _MIN_L1_RATIO), as_positive(eps, "eps", 1))
    if strengths.size * problem.output_count * design.shape[1] > MAX_COEFFICIENTS:
        raise ValueError(f"{strengths.size} alphas for {design.shape[1]} features are over the limit of 2**27 values")
    penalties = [Penalty(*compute_penalty_strengths("elasticnet", alpha, ratio)) for alpha in strengths.tolist()]
    models, converged = zip(*solver.solve(penalties), strict=True)
    coefs = np.array([model.coef for model in models])
    intercepts = np.array([model.intercept for model in models])
    if not all(converged):
        warn(f"{converged.count(False)} of the path's fits did not converge; raise max_iter or tol", ConvergenceWarning)
    if problem.output_count == 1:
        return RegularizationPath(strengths, coefs[:, 0], intercepts[:, 0], classes, np.array(converged))
    intercepts -= intercepts.mean(axis=1, keepdims=True)
    return RegularizationPath(strengths, coefs, intercepts, classes, np.array(converged))


def _choose_alphas(alphas: int | ArrayLike | None, max_alpha: float, eps: float) -> Array:
    """The penalties in decreasing order: the given ones, or a geometric sequence from `max_alpha`."""
    if alphas is None or np.ndim(alphas) == 0:
        count = 100 if alphas is None else as_count(alphas, "alphas", highest=1 << 20)
        # The margin keeps rounding from leaving a nonzero coefficient at the first penalty.
        return np.asarray((max_alpha or 1.0) * (1 + 1e-9) * np.geomspace(1, eps, count))
    return np.sort(as_floats(as_column(alphas, "alphas"), "alphas").astype(np.float64))[::-1].copy()
