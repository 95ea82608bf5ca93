"""Fit a Gaussian mixture: run EM from each initial mixture, and keep the run with the highest likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import get_library_name
from fastml._inputs.matrices import as_features, as_random, as_row_weights
from fastml._inputs.options import as_count, as_non_negative
from fastml._progress import open_progress_bar
from fastml._runtime.arrays import Array, as_readonly
from fastml._warnings import ConvergenceWarning, warn
from fastml.mixture._components import Components
from fastml.mixture._em import EmSolver
from fastml.mixture._moments import MomentPass, Moments, MomentSummer
from fastml.mixture._options import MixtureOptions
from fastml.mixture._parameters import CovarianceType, to_public_shape, transpose_factors
from fastml.mixture._passes import compute_mean_log_density
from fastml.mixture._scales import FeatureScales
from fastml.mixture._starts import Initializer, as_component_count
from fastml.mixture.kernels.densities import KernelModel
lazy from fastml._tables.dask.arrays import ChunkedRows


@dataclass(frozen=True)
class MixtureResult:
    """A fitted mixture of k components over d features. Its parameters are float64 whatever the rows' dtype.

    Attributes
    ----------
    weights : ndarray of shape (k,)
    means : ndarray of shape (k, d)
    covariances : ndarray
        Of shape (k, d, d) if full, (d, d) if tied, (k, d) if diagonal and (k,) if spherical.
    precisions_cholesky : ndarray
        In the same shape, upper triangles U for which U·Uᵀ is the inverse of the covariance.
    log_likelihood : float
        The weighted mean log density of the rows. In a callback, it is the last of `history`.
    history : ndarray of shape (n_iter,)
        The mean log density at the start of each iteration.
    n_iter : int
    converged : bool
    """

    weights: Array
    means: Array
    covariances: Array
    precisions_cholesky: Array
    log_likelihood: float
    history: Array
    n_iter: int
    converged: bool


def gaussian_mixture(
    X: ArrayLike,
    n_components: int,
    *,
    covariance_type: CovarianceType = "full",
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-3,
    reg_covar: float | None = None,
    max_iter: int = 100,
    n_init: int = 1,
    init_params: Literal["kmeans", "kmeans_unscaled", "k-means++", "random", "random_from_data"] = "kmeans",
    weights_init: ArrayLike | None = None,
    means_init: ArrayLike | None = None,
    precisions_init: ArrayLike | None = None,
    random_state: object = None,
    callback: Callable[[MixtureResult], bool | None] | None = None,
    verbose: int = 0,
) -> MixtureResult:
    """Fit Σ πₖ N(x | μₖ, Σₖ) by expectation-maximisation.

    It emits a `ConvergenceWarning` if it reaches `max_iter` before converging, or if a component ends with no rows.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        For a Dask array, starts come from a sample.
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical"}
        A matrix for each component, one for all, a variance for each feature, or one variance.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    tol : float
        Stop once an iteration changes the mean log-likelihood by less.
    reg_covar : float, optional
        The floor that is added to each variance. By default, it is at most 1e-8 of each feature's variance.
    max_iter : int
        The maximum number of iterations from each start.
    n_init : int
        The number of starts, of which the one with the highest likelihood is kept.
    init_params : {"kmeans", "kmeans_unscaled", "k-means++", "random", "random_from_data"}
        Start from K-Means' clusters, from those around k-means++ rows, from random labels, or from the clusters
        around random rows. Features are standardised for this, except with "kmeans_unscaled".
    weights_init, means_init, precisions_init : array-like, optional
        Initial parameters. Precisions are inverse covariances. Given means replace `init_params`.
    random_state : int, Generator or RandomState, optional
    callback : callable, optional
        Gets a `MixtureResult` after each iteration. Returning True ends that start's run.
    verbose : int
        If not 0, show a progress bar on a terminal. It needs tqdm.

    Examples
    --------
    >>> result = gaussian_mixture([[0], [2], [100], [104]], 2, means_init=[[0], [100]])
    >>> result.means.ravel().round(4), result.covariances.ravel().round(4)
    (array([  1., 102.]), array([1., 4.]))
    """
    options = MixtureOptions(
        n_components=n_components,
        covariance_type=covariance_type,
        tol=tol,
        reg_covar=reg_covar,
        max_iter=max_iter,
        n_init=n_init,
        init_params=init_params,
        weights_init=weights_init,
        means_init=means_init,
        precisions_init=precisions_init,
        random_state=random_state,
        callback=callback,
        verbose=verbose,
    )
    if get_library_name(X) == "dask":
        return _fit_dask_array(X, sample_weight, options)
    rows = as_features(X)
    weights = as_row_weights(sample_weight, rows)
    run = fit_mixture(rows, weights, options, ConvergenceWarning)
    log_likelihood = compute_mean_log_density(rows, weights, run.mixture.density_parameters)
    return replace(run.to_result(covariance_type), log_likelihood=log_likelihood)


def _fit_dask_array(X: ArrayLike, sample_weight: ArrayLike | None, options: MixtureOptions) -> MixtureResult:
    """Initialise from a sample. In each pass, a worker returns only the `Moments` of its chunk."""
    chunks = ChunkedRows(X, sample_weight)
    max_weight = chunks.max_weight  # The functions that are sent to the workers must not capture `chunks`.

    def sum_chunks(model: KernelModel, centers: Array, should_whiten: bool, _labels: Array) -> Moments:
        def sum_chunk(_index: int, rows: Array, weights: Array | None) -> Moments:
            return MomentPass(rows, _scale_weights(weights, max_weight))(model, centers, should_whiten)

        moments: Moments = chunks.sum_chunks(sum_chunk)
        return moments

    sampled_rows, sampled_weights = chunks.sample(options.n_components)
    run = fit_mixture(sampled_rows, sampled_weights, options, ConvergenceWarning, sum_rows=sum_chunks)
    parameters = run.mixture.density_parameters

    def score_chunk(_index: int, rows: Array, weights: Array | None) -> tuple[float, float]:
        total_weight = len(rows) if weights is None else weights.sum(dtype=np.float64)
        return compute_mean_log_density(rows, weights, parameters), total_weight

    chunk_means, chunk_weights = zip(*chunks.map(score_chunk), strict=True)
    log_likelihood = float(np.average(chunk_means, weights=chunk_weights))
    return replace(run.to_result(options.covariance_type), log_likelihood=log_likelihood)


def _scale_weights(weights: Array | None, max_weight: float | None = None) -> Array | None:
    """Scale sample weights to at most 1, so that they are in float32's range."""
    if weights is None:
        return None
    return as_readonly(np.divide(weights, max_weight or weights.max(), dtype=np.float64))


class MixtureRun(NamedTuple):
    """The state of EM from one initial mixture."""

    mixture: Components
    history: list[float]
    lower_bound: float  # The mean log-likelihood at the start of the latest iteration.
    converged: bool = False
    stopped_by_callback: bool = False
    empty_components: tuple[int, ...] = ()

    def to_result(self, covariance_type: str) -> MixtureResult:
        """A copy of the state, in the public shapes."""
        covariances = self.mixture.covariances
        return MixtureResult(
            weights=self.mixture.weights.copy(),
            means=self.mixture.means.copy(),
            covariances=to_public_shape(covariances.matrices, covariance_type),
            precisions_cholesky=to_public_shape(transpose_factors(covariances.whiteners), covariance_type),
            log_likelihood=self.lower_bound,
            history=np.array(self.history),
            n_iter=len(self.history),
            converged=self.converged,
        )


def fit_mixture(
    rows: Array,
    weights: Array | None,
    options: MixtureOptions,
    warning_category: type[Warning],
    resumed_run: MixtureRun | None = None,
    sum_rows: MomentSummer | None = None,
) -> MixtureRun:
    """`gaussian_mixture` on validated data, or the continuation of `resumed_run`.

    If `sum_rows` is given, EM uses it, and `rows` only determine the initial mixtures and the floors.
    """
    covariance_type = options.covariance_type
    component_count = as_component_count(options.n_components, rows, covariance_type)
    max_iter = as_count(options.max_iter, "max_iter", 0)
    tol = as_non_negative(options.tol, "tol")
    start_count = as_count(options.n_init, "n_init")
    if resumed_run is not None or options.means_init is not None:  # All the starts would be identical.
        start_count = 1
    random = as_random(options.random_state)
    scales = FeatureScales(rows, weights, covariance_type)
    floors = scales.choose_floors(options.reg_covar)
    local_solver = EmSolver(MomentPass(rows, _scale_weights(weights)), rows.dtype, covariance_type, floors)
    solver = local_solver if sum_rows is None else EmSolver(sum_rows, rows.dtype, covariance_type, floors)
    initializer = Initializer(rows, weights, component_count, options, scales)

    def create_run() -> MixtureRun:
        return resumed_run or MixtureRun(initializer.create_mixture(local_solver, random), [], -math.inf)

    with open_progress_bar(options.verbose, "Gaussian mixture", start_count * max_iter) as advance_progress:
        runs = (_run_em(solver, create_run(), max_iter, tol, options, advance_progress) for _ in range(start_count))
        best_run = max(runs, key=lambda run: run.lower_bound)
    if max_iter and not (best_run.converged or best_run.stopped_by_callback):
        warn(f"EM did not converge in max_iter={max_iter} iterations; raise max_iter or tol", warning_category)
    if best_run.empty_components:
        indices = list(best_run.empty_components)
        warn(f"the components {indices} have no rows; use fewer components or another start", warning_category)
    return best_run


def _run_em(
    solver: EmSolver,
    run: MixtureRun,
    max_iter: int,
    tol: float,
    options: MixtureOptions,
    advance_progress: Callable[[str, float], None] | None,
) -> MixtureRun:
    """Iterate until convergence, `max_iter` iterations, or a callback that returns True."""
    for _ in range(max_iter):
        mixture, lower_bound, empty_components = solver.run_iteration(run.mixture)
        run.history.append(lower_bound)
        converged = abs(lower_bound - run.lower_bound) < tol
        run = MixtureRun(mixture, run.history, lower_bound, converged, empty_components=empty_components)
        if advance_progress:
            advance_progress("log-likelihood", lower_bound)
        if options.callback and options.callback(run.to_result(options.covariance_type)):
            return run._replace(stopped_by_callback=True)
        if converged:
            break
    return run
