"""The function `k_means`: its options, restarts and outer loop. `_lloyd.py` describes one iteration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import get_library_name
from fastml._inputs.matrices import Random, as_features, as_random, as_row_weights
from fastml._inputs.options import as_count, as_non_negative, check_choice
from fastml._progress import open_progress_bar
from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks
from fastml._warnings import ConvergenceWarning, warn
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster._lloyd import Lloyd
from fastml.cluster._starts import Init, as_cluster_count, choose_initial_centers
from fastml.cluster._tiled_rows import TiledRows
lazy from fastml._tables.dask.arrays import ChunkedRows
lazy from fastml.cluster._dask_lloyd import ChunkedLloyd

type _Run = Lloyd | ChunkedLloyd


@dataclass(frozen=True)
class KMeansResult:
    """A clustering. Like scikit-learn's result, it unpacks as ``centers, labels, inertia``.

    Attributes
    ----------
    centers : ndarray of shape (n_clusters, n_features)
        float32 for float32 rows, and otherwise float64.
    labels : ndarray of int32
        The index of each row's centre.
    inertia : float
        Σ w‖x - c‖², summed in float64.
    n_iter : int
        The number of iterations of the best run.
    """

    centers: Array
    labels: Array
    inertia: float
    n_iter: int

    def __iter__(self) -> Iterator[Any]:
        return iter((self.centers, self.labels, self.inertia))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]


def k_means(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: Literal["k-means++", "random"] | ArrayLike | Callable[..., ArrayLike] = "k-means++",
    n_init: int | Literal["auto"] = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: int | Random | None = None,
    callback: Callable[[KMeansResult], bool | None] | None = None,
    verbose: int = 0,
) -> KMeansResult:
    """Cluster rows by Lloyd's iteration, which lowers Σ w‖x - c‖² over each row x and its nearest centre c.

    Labels are those that subtracting in float64 gives, with a tie going to the first centre. An empty
    cluster takes the row farthest from its centre. With fewer distinct rows than clusters, it stops and
    raises a `ConvergenceWarning`.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        For a Dask array, starts come from a sample, and the labels are a lazy Dask array.
    n_clusters : int
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself. Rows of weight 0 only get a label.
    init : {"k-means++", "random"}, array-like of shape (n_clusters, n_features), or callable
        How to start: greedy k-means++, random rows, these centres, or ``init(X, n_clusters, random_state)``.
    n_init : int or "auto"
        The number of starts, of which the best is kept. "auto" is 10 for random rows or a function, else 1.
    max_iter : int
        The maximum number of iterations from each start.
    tol : float
        Stop once the centres' squared shifts sum to at most this times the features' mean variance.
    random_state : int, Generator or RandomState, optional
    callback : callable, optional
        Gets a `KMeansResult` after each iteration: the moved centres, and the labels that moved them.
        Returning True ends that start's run.
    verbose : int
        If not 0, show a progress bar on a terminal. It needs tqdm.

    Examples
    --------
    >>> result = k_means([[0], [1], [4], [5]], 2, init=[[0], [1]])
    >>> result.centers.tolist(), result.labels.tolist(), result.inertia
    ([[0.5], [4.5]], [0, 0, 1, 1], 1.0)
    """
    options = KMeansOptions(n_clusters, init, n_init, max_iter, tol, random_state, callback, verbose)
    if get_library_name(X) == "dask":
        return _fit_dask_array(X, sample_weight, options)
    rows = as_features(X)
    result = fit_kmeans(rows, as_row_weights(sample_weight, rows), options)
    warn_if_clusters_unused(result, ConvergenceWarning)
    return result


@dataclass
class KMeansOptions:
    """The arguments of `k_means` other than the data. `fit_kmeans` validates them."""

    n_clusters: int
    init: Init = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    random_state: int | Random | None = None
    callback: Callable[[KMeansResult], bool | None] | None = None
    verbose: int = 0


def fit_kmeans(
    rows: Array, weights: Array | None, options: KMeansOptions, create_run: Callable[[Array, Array], _Run] | None = None
) -> KMeansResult:
    """Run `k_means` on validated data.

    ``create_run(origin, initial_centers)`` replaces `Lloyd`. If it is given, `rows` only supply the initial centres.
    """
    cluster_count = as_cluster_count(options.n_clusters, rows)
    random = as_random(options.random_state)
    max_iter = as_count(options.max_iter, "max_iter")
    tol = as_non_negative(options.tol, "tol")
    run_count = _get_run_count(options.init, options.n_init)
    tiled_rows = TiledRows(DistanceFilter(rows, cluster_count))
    best = None
    with open_progress_bar(options.verbose, "K-Means", run_count * max_iter) as advance_progress:
        for _ in range(run_count):
            initial_centers = choose_initial_centers(options.init, tiled_rows, weights, cluster_count, random)
            if create_run:
                run = create_run(tiled_rows.filter.origin, initial_centers)
            else:
                run = Lloyd(tiled_rows, weights, initial_centers, max_passes=max_iter + 1)
            n_iter = _iterate_to_convergence(run, max_iter, tol, options.callback, advance_progress, rows.dtype)
            centers, inertia = run.finalize()
            # Runs that reach the same clustering differ only by rounding, and the first of them is kept.
            if best is None or inertia < best.inertia * (1 - 1e-12):
                best = KMeansResult(centers, run.labels, inertia, n_iter)
    assert best is not None
    return best


def _fit_dask_array(X: ArrayLike, sample_weight: ArrayLike | None, options: KMeansOptions) -> KMeansResult:
    chunks = ChunkedRows(X, sample_weight)
    sampled_rows, sampled_weights = chunks.sample(options.n_clusters)
    runs: list[ChunkedLloyd] = []

    def create_run(origin: Array, centers: Array) -> ChunkedLloyd:
        run = ChunkedLloyd(chunks, origin, sampled_rows.dtype, centers)
        runs.append(run)
        return run

    result = fit_kmeans(sampled_rows, sampled_weights, options, create_run)
    best_run = next(run for run in runs if run.final_centers is result.centers)
    _warn_if_too_few(best_run.used_cluster_count, len(result.centers), ConvergenceWarning)
    return result


def _iterate_to_convergence(
    run: _Run,
    max_iter: int,
    tol: float,
    callback: Callable[[KMeansResult], bool | None] | None,
    advance_progress: Callable[[str, float], None] | None,
    dtype: np.dtype,
) -> int:
    """Iterate until convergence, `max_iter`, or a callback's request to stop. Return the number of iterations."""
    reports_each_iteration = bool(callback or advance_progress)
    n_iter = 0
    while n_iter < max_iter:
        iteration_count, shift = run.iterate(1 if reports_each_iteration else max_iter - n_iter, tol)
        n_iter += iteration_count
        if advance_progress:
            advance_progress("inertia", run.inertia)
        if callback:
            should_stop = callback(KMeansResult(run.centers.astype(dtype), run.labels.copy(), run.inertia, n_iter))
            if should_stop:
                break
        if run.has_converged(shift, tol):
            break
    return n_iter


def _get_run_count(init: Init, n_init: int | str) -> int:
    is_random = callable(init) or (isinstance(init, str) and init == "random")
    if isinstance(n_init, str):
        check_choice(n_init, "n_init", ("auto",))
        return 10 if is_random else 1
    run_count = as_count(n_init, "n_init")
    if run_count > 1 and not is_random and not isinstance(init, str):
        warn(f"init gives the centres, so there is one start, not n_init={run_count}", RuntimeWarning)
        return 1
    return run_count


def warn_if_clusters_unused(result: KMeansResult, category: type[Warning]) -> None:
    """Warn if any centre is the nearest of no row."""
    cluster_count = len(result.centers)
    labels = result.labels
    # The first rows nearly always include every cluster.
    if np.bincount(labels[: 64 * cluster_count], minlength=cluster_count).all():
        return
    block_sizes = map_blocks(lambda row_slice: np.bincount(labels[row_slice], minlength=cluster_count), labels.size)
    _warn_if_too_few(int(np.count_nonzero(sum(block_sizes))), cluster_count, category)


def _warn_if_too_few(used_count: int, cluster_count: int, category: type[Warning]) -> None:
    if used_count < cluster_count:
        warn(f"only {used_count} of the {cluster_count} clusters have rows; X may have too few distinct rows", category)
