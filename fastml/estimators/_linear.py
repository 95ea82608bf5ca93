"""The linear estimators that have every option of `gradient_descent`."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastml.estimators._descent import DescentEstimator
from fastml.estimators._linear_model import LinearClassifier, LinearRegressor
from fastml.linear._arguments import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, ClassWeight, RandomSeed
from fastml.linear._fit import DescentResult


class SGDClassifier(LinearClassifier, DescentEstimator):
    """A linear classifier with scikit-learn's interface. `fastml.linear.gradient_descent` describes the arguments.

    `loss` is "hinge" or "log_loss". Several classes are fitted together, not one against the rest. With
    `warm_start`, a fit continues from the last one. `epsilon` and `n_jobs` are accepted, and change nothing.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, or (n_classes, n_features)
    intercept_ : ndarray with a value for each row of `coef_`
    classes_ : ndarray
    n_iter_ : int
    converged_ : bool
    t_ : float
        One more than the rows visited.
    history_, validation_history_ : ndarray
        As in `fastml.linear.DescentResult`.

    Examples
    --------
    >>> SGDClassifier().fit([[0], [1], [9], [10]], ["low", "low", "high", "high"]).predict([[8]]).tolist()
    ['high']
    """

    _loss_names = CLASSIFICATION_LOSSES

    def __init__(
        self,
        loss: str = "hinge",
        *,
        solver: str = "auto",
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-4,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: RandomSeed = None,
        learning_rate: str = "adaptive",
        eta0: float | None = None,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        class_weight: ClassWeight = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        average: bool = True,
        batch_size: int | None = None,
        optimizer: str = "momentum",
        momentum: float = 0.9,
        normalize: bool = True,
        dropout: float = 0.0,
        noise: float = 0.0,
        callback: Callable[[DescentResult], bool | None] | None = None,
    ) -> None:
        self._store_parameters(locals())

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Run one epoch over a batch of a stream. The first call needs all the `classes`."""
        fitted_classes = getattr(self, "classes_", None)
        new_classes = None if classes is None else np.unique(np.asarray(classes))
        if fitted_classes is None and new_classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if fitted_classes is not None and new_classes is not None and new_classes.tolist() != fitted_classes.tolist():
            raise ValueError(
                f"classes={new_classes.tolist()} is not the same as on the last call, {fitted_classes.tolist()}"
            )
        if isinstance(self.class_weight, str):
            raise ValueError("class_weight='balanced' needs all the rows at once; pass a dict to partial_fit")
        return self._partial_fit(X, y, sample_weight, new_classes if fitted_classes is None else fitted_classes)


class SGDRegressor(LinearRegressor, DescentEstimator):
    """A linear regressor with scikit-learn's interface. `fastml.linear.gradient_descent` describes the arguments.

    `loss` is "squared_error", "absolute_error" or "huber", whose `delta` is `epsilon` here, by default a tenth of
    the target's deviation. With `warm_start`, a fit continues from the last one.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,)
    n_iter_, converged_, t_, history_, validation_history_
        As for `SGDClassifier`.

    Examples
    --------
    >>> SGDRegressor().fit([[100], [150], [200]], [201, 301, 401]).coef_.round(4)
    array([2.])
    """

    _loss_names = REGRESSION_LOSSES

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        solver: str = "auto",
        penalty: str | None = "l2",
        alpha: float | None = None,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-4,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float | None = None,
        random_state: RandomSeed = None,
        learning_rate: str = "adaptive",
        eta0: float | None = None,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        warm_start: bool = False,
        average: bool = True,
        batch_size: int | None = None,
        optimizer: str = "momentum",
        momentum: float = 0.9,
        normalize: bool = True,
        dropout: float = 0.0,
        noise: float = 0.0,
        callback: Callable[[DescentResult], bool | None] | None = None,
    ) -> None:
        self._store_parameters(locals())

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Run one epoch over a batch of a stream."""
        return self._partial_fit(X, y, sample_weight, None)
