"""The Gaussian mixture estimator."""

import math
from collections.abc import Callable
from dataclasses import fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from fastml._inputs.matrices import FeatureBlocks, Rows, as_points, as_random, as_row_weights, as_sample_count
from fastml._runtime.arrays import Array
from fastml.estimators._checks import ConvergenceWarning, as_checked_features, as_matching_features, record_features
from fastml.estimators._pickling import VersionedEstimator
from fastml.mixture._components import DensityParameters, multiply_by_transposes
from fastml.mixture._fit import MixtureResult, MixtureRun, fit_mixture
from fastml.mixture._options import MixtureOptions
from fastml.mixture._parameters import (
    CovarianceType,
    as_mixing_weights,
    as_whiteners,
    to_public_shape,
    transpose_factors,
)
from fastml.mixture._passes import OutputName, compute_mean_log_density, evaluate_rows
from fastml.mixture._sampling import draw_rows
from fastml.mixture.kernels.passes import RowOutputs


class GaussianMixture(DensityMixin, VersionedEstimator):  # type: ignore[misc]
    """A Gaussian mixture with scikit-learn's interface. `fastml.mixture.gaussian_mixture` describes the arguments.

    With `warm_start`, a fit continues from the previous one. `verbose_interval` is accepted, but the progress bar
    shows every iteration.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray of float64
    converged_ : bool
    n_iter_ : int
    lower_bounds_ : list of float
        The mean log-likelihood at the start of each iteration.
    lower_bound_ : float
        The last of those.

    Examples
    --------
    >>> model = GaussianMixture(2, means_init=[[0], [100]]).fit([[0], [2], [100], [104]])
    >>> model.predict([[3], [90]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: CovarianceType = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: object = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        callback: Callable[[MixtureResult], bool | None] | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.callback = callback

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture to the rows of `X`. `y` is ignored, and is accepted for pipelines."""
        if self.warm_start and hasattr(self, "converged_"):
            rows = as_matching_features(self, X)
            mixture = self._read_parameters(rows, self.n_components).to_components()
            resumed_run = MixtureRun(mixture, [], self.lower_bound_)
        else:
            rows = as_checked_features(X)
            resumed_run = None
        options = MixtureOptions(**{field.name: getattr(self, field.name) for field in fields(MixtureOptions)})
        run = fit_mixture(rows, as_row_weights(sample_weight, rows), options, ConvergenceWarning, resumed_run)
        record_features(self, X, rows)
        self._store_run(run)
        return self

    def _store_run(self, run: MixtureRun) -> None:
        """Set the fitted attributes."""
        result = run.to_result(self.covariance_type)
        precisions = multiply_by_transposes(transpose_factors(run.mixture.covariances.whiteners))
        self.weights_ = result.weights
        self.means_ = result.means
        self.covariances_ = result.covariances
        self.precisions_cholesky_ = result.precisions_cholesky
        self.precisions_ = to_public_shape(precisions, self.covariance_type)
        self.converged_ = run.converged
        self.n_iter_ = result.n_iter
        self.lower_bounds_ = run.history
        self.lower_bound_: float = run.lower_bound

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """`fit`, and then `predict` on the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def _read_parameters(self, rows: Rows, component_count: int | None = None) -> DensityParameters:
        """Validate the public attributes, which users may have replaced, against the feature count of `rows`."""
        means = as_points(self.means_, "means_", rows, component_count)
        whiteners = as_whiteners(self.precisions_cholesky_, "precisions_cholesky_", self.covariance_type, *means.shape)
        weights = as_mixing_weights(self.weights_, "weights_", len(means))
        return DensityParameters(weights, means, whiteners)

    def _evaluate_rows(self, X: ArrayLike, output_name: OutputName) -> RowOutputs:
        rows = as_matching_features(self, X, FeatureBlocks)
        return evaluate_rows(rows, self._read_parameters(rows), [output_name])

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each component's responsibility for each row."""
        return self._evaluate_rows(X, "probabilities").probabilities

    def score_samples(self, X: ArrayLike) -> Array:
        """The log density at each row."""
        return self._evaluate_rows(X, "log_densities").log_densities

    def predict(self, X: ArrayLike) -> Array:
        """Each row's most probable component."""
        return self._evaluate_rows(X, "labels").labels

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density of the rows."""
        mean_log_density, _ = self._score_rows(X, sample_weight)
        return mean_log_density

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's criterion, -2 log L + 2p for p free parameters. Lower is better."""
        mean_log_density, total_weight = self._score_rows(X, sample_weight)
        return -2 * mean_log_density * total_weight + 2 * self._n_parameters()

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian criterion, -2 log L + p log n, where n is the rows' total weight. Lower is better."""
        mean_log_density, total_weight = self._score_rows(X, sample_weight)
        return -2 * mean_log_density * total_weight + self._n_parameters() * math.log(total_weight)

    def _score_rows(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[float, float]:
        """Returns the mean log density and the total weight."""
        rows = as_matching_features(self, X, FeatureBlocks)
        weights = as_row_weights(sample_weight, rows)
        total_weight = len(rows) if weights is None else float(weights.sum(dtype=np.float64))
        return compute_mean_log_density(rows, weights, self._read_parameters(rows)), total_weight

    def _n_parameters(self) -> int:
        """Count the free parameters. The method has the same name as scikit-learn's."""
        component_count, width = np.shape(self.means_)
        triangle_size = width * (width + 1) // 2
        covariance_sizes = {
            "full": component_count * triangle_size,
            "tied": triangle_size,
            "diag": component_count * width,
            "spherical": component_count,
        }
        return int(covariance_sizes[self.covariance_type] + component_count * width + component_count - 1)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Random rows from the mixture, and the component of each, in order of component."""
        check_is_fitted(self)
        mixture = self._read_parameters(np.asarray(self.means_)).to_components()
        row_count = as_sample_count(n_samples, "n_samples", mixture.means.shape[1])
        return draw_rows(mixture, row_count, as_random(self.random_state))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "precisions_cholesky_")
