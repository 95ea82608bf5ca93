"""The base class of `SGDClassifier` and `SGDRegressor`: fitting, streaming and pickling."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.design import Design, as_design
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml.estimators._checks import ConvergenceWarning, as_checked_features, as_matching_features, record_features
from fastml.estimators._linear_model import LinearModel, check_same_classes
from fastml.linear._arguments import InitialModel
from fastml.linear._fit import FitOutcome, StreamState, fit_linear
from fastml.linear._options import DescentOptions
from fastml.linear._sgd.optimizer_state import OptimizerState

# Huber's threshold, in deviations of the target. It is scikit-learn's default, which assumes a scaled target.
_DEFAULT_EPSILON = 0.1


class DescentEstimator(LinearModel):
    """Fits by `fit_linear`, with options from attributes of the same names."""

    _loss_names: ClassVar[tuple[str, ...]]
    # A weight of 0 excludes a row, so `fastml.validation` can fit a fold without copying it.
    fits_by_weight = True

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        validation_data: tuple[ArrayLike, ...] | None = None,
    ) -> Self:
        """Fit the model. `validation_data` is (X, y) or (X, y, sample_weight), for early stopping."""
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        design = as_matching_features(self, X, as_design) if is_warm_start else as_checked_features(X, as_design)
        targets = self._check_targets(y)
        initial = InitialModel(coef_init, intercept_init)
        if is_warm_start and coef_init is None:
            initial = InitialModel(self.coef_, self.intercept_)
            if hasattr(self, "classes_"):
                check_same_classes(self.classes_, targets, sample_weight)
        outcome = fit_linear(
            design,
            targets,
            sample_weight,
            self._build_options(),
            initial,
            ConvergenceWarning,
            validation_data=validation_data,
            default_delta=_DEFAULT_EPSILON,
        )
        return self._store_outcome(X, design, outcome, visited_row_count=0)

    def _partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, classes: Array | None) -> Self:
        if self.early_stopping:
            raise ValueError("early_stopping does not apply to partial_fit")
        options = self._build_options()
        if self.__sklearn_is_fitted__():
            design = as_matching_features(self, X, as_design)
            initial = InitialModel(self.coef_, self.intercept_)
            visited_row_count = getattr(self, "t_", 1) - 1
        else:
            design = as_checked_features(X, as_design)
            initial = InitialModel()
            visited_row_count = 0
        if isinstance(options.random_state, int) and options.random_state >= 0:  # Each call gets a different order.
            options.random_state = np.random.default_rng([options.random_state, int(visited_row_count)])
        stream = StreamState(classes, getattr(self, "_optimizer_state", None), getattr(self, "_target_scale", None))
        targets = self._check_targets(y)
        outcome = fit_linear(
            design,
            targets,
            sample_weight,
            options,
            initial,
            ConvergenceWarning,
            stream=stream,
            default_delta=_DEFAULT_EPSILON,
        )
        return self._store_outcome(X, design, outcome, visited_row_count)

    def _build_options(self) -> DescentOptions:
        check_choice(self.loss, "loss", self._loss_names)
        parameters: dict[str, Any] = {"class_weight": None, "delta": self.epsilon} | vars(self)
        return DescentOptions(**{name: parameters[name] for name in DescentOptions.__annotations__})

    def _store_outcome(self, X: ArrayLike, design: Design, outcome: FitOutcome, visited_row_count: float) -> Self:
        """Set the fitted attributes. `visited_row_count` is that of the earlier calls."""
        record_features(self, X, design)
        result = outcome.result
        self._optimizer_state = outcome.optimizer_state
        self._target_scale = None if result.target_scale == 1 else result.target_scale
        self.converged_ = result.converged
        self.coef_ = result.coef if result.classes is None else np.atleast_2d(result.coef)
        self.intercept_ = np.atleast_1d(result.intercept)
        self.history_ = result.history
        self.validation_history_ = result.validation_history
        self.n_iter_ = result.n_epochs
        self.t_ = visited_row_count + result.n_epochs * design.shape[0] + 1.0
        if result.classes is not None:
            self.classes_ = result.classes
        return self

    def _encode_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if state.get("_optimizer_state") is not None:
            state["_optimizer_state"] = state["_optimizer_state"].to_plain_values()
        return state

    def _decode_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 0:
            state.setdefault("solver", "auto")
            if "_memory" in state:
                state["_optimizer_state"] = state.pop("_memory")
        elif state.get("_optimizer_state") is not None:
            state["_optimizer_state"] = OptimizerState.from_plain_values(state["_optimizer_state"])
        return state
