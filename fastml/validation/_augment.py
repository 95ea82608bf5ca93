"""Data augmentation: synthetic training rows, from Gaussian noise or from a mixture for each class."""

import functools
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.categories import Categories, as_categories
from fastml._inputs.containers import as_array, check_same_rows
from fastml._inputs.design import as_design
from fastml._inputs.labels import check_discrete_labels, find_class_codes
from fastml._inputs.matrices import Random, as_features, as_random, as_row_weights, as_sample_count
from fastml._inputs.options import as_count, as_non_negative, check_choice
from fastml._linalg.normal_draws import draw_normals
from fastml._runtime.arrays import Array
from fastml._runtime.pool import BLOCK_VALUES, map_blocks, split_blocks
from fastml._warnings import warn
from fastml.linear._problem import Problem
from fastml.linear._sgd.preconditioner import compute_feature_moments
from fastml.mixture import gaussian_mixture
from fastml.mixture._components import Components, from_whiteners
from fastml.mixture._parameters import CovarianceType, as_whiteners
from fastml.mixture._sampling import draw_rows

_PROBE_ROWS = 64


def augment(
    X: ArrayLike,
    y: ArrayLike,
    *,
    copies: int = 1,
    method: Literal["noise", "mixture"] = "noise",
    noise: float = 0.1,
    columns: Literal["continuous", "all"] = "continuous",
    n_components: int = 1,
    covariance_type: CovarianceType = "full",
    sample_weight: ArrayLike | None = None,
    random_state: int | Random | None = None,
) -> tuple[Array, Array]:
    """The rows, followed by `copies` synthetic rows for each. Augment only training rows, after any split.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    y : array-like
    copies : int
        The number of new rows for each original row. Row i + j·n_rows has the target of row i.
    method : {"noise", "mixture"}
        Add Gaussian noise to the rows, or draw from a Gaussian mixture that is fitted to each class.
    noise : float
        The scale of the noise, in standard deviations of each feature.
    columns : {"continuous", "all"}
        The columns to vary. "continuous" copies a column of integers, such as an indicator or a code, unchanged.
    n_components, covariance_type
        For each class's mixture.
    sample_weight : array-like of shape (n_rows,), optional
        For the standard deviations and the mixtures. To weigh the result, repeat them with `numpy.tile`.
    random_state : int, Generator or RandomState, optional

    Examples
    --------
    >>> X, y = augment([[0.5], [1.5]], ["a", "b"], copies=2)
    >>> X.shape, y.tolist()
    ((6, 1), ['a', 'b', 'a', 'b', 'a', 'b'])
    """
    check_choice(method, "method", ("noise", "mixture"))
    rows = as_features(X)
    targets = as_array(y, "y")
    random = as_random(random_state)
    weights = as_row_weights(sample_weight, rows)
    copy_count = as_sample_count(copies, "copies", rows.size)
    check_same_rows(X=rows, y=targets)
    is_changed = _choose_columns(rows, columns)
    augmented = np.empty((copy_count + 1, *rows.shape), rows.dtype)
    if method == "noise":
        noise_scales = as_non_negative(noise, "noise") * _compute_standard_deviations(rows, weights) * is_changed
        _add_noise(rows, noise_scales, random, augmented)
    else:
        augmented[:] = rows
        labels = as_categories(y, "y")
        component_count = as_count(n_components, "n_components")
        _draw_from_class_mixtures(labels, weights, component_count, covariance_type, random, augmented)
        augmented[1:, :, ~is_changed] = rows[:, ~is_changed]
    return augmented.reshape(-1, rows.shape[1]), np.concatenate([targets] * (copy_count + 1))


def _choose_columns(rows: Array, columns: str) -> Array:
    """Whether each column changes. The first rows identify most non-integer columns, so few need a full scan."""
    check_choice(columns, "columns", ("continuous", "all"))
    is_changed = (rows[:_PROBE_ROWS] % 1).any(axis=0) | (columns == "all")
    for row_slice in split_blocks(len(rows), BLOCK_VALUES // rows.shape[1]):
        undecided = rows[row_slice].compress(~is_changed, axis=1)
        is_changed[~is_changed] = (undecided != np.trunc(undecided)).any(axis=0)
    if not is_changed.any():
        warn("X has only whole numbers, so its rows are copied unchanged; set columns='all' to vary them", UserWarning)
    return np.asarray(is_changed)


def _compute_standard_deviations(rows: Array, weights: Array | None) -> Array:
    problem = Problem(as_design(rows), None, 1, rows[:, 0]).with_weights(weights)
    moments, _ = compute_feature_moments(problem)
    return np.asarray(np.sqrt(moments.variances))


def _add_noise(rows: Array, noise_scales: Array, random: Random, augmented: Array) -> None:
    """Fill `augmented`, of shape (copies + 1, rows, features), with `rows` and then with their noisy copies."""

    def copy_block(row_slice: slice) -> None:
        np.copyto(augmented[0, row_slice], rows[row_slice])

    def scale_and_shift_block(copy: Array, row_slice: slice) -> None:
        np.add(copy[row_slice] * noise_scales, rows[row_slice], out=copy[row_slice])

    map_blocks(copy_block, len(rows), BLOCK_VALUES // rows.shape[1])
    for copy in augmented[1:]:
        draw_normals(copy, random, functools.partial(scale_and_shift_block, copy))


def _draw_from_class_mixtures(
    labels: Categories,
    weights: Array | None,
    component_count: int,
    covariance_type: CovarianceType,
    random: Random,
    augmented: Array,
) -> None:
    """For each class, fit a mixture to its rows in ``augmented[0]``, and draw its rows in ``augmented[1:]`` from it."""
    check_discrete_labels(labels, "y", "; method='mixture' needs classes")
    copy_count = len(augmented) - 1
    for code in find_class_codes(labels, None):
        is_in_class = labels.codes == code
        class_weights = None if weights is None else weights[is_in_class]
        if class_weights is not None and not class_weights.any():
            continue
        mixture = _fit_mixture(augmented[0, is_in_class], class_weights, component_count, covariance_type, random)
        drawn_rows, _ = draw_rows(mixture, copy_count * int(is_in_class.sum()), random)
        shuffled_rows = random.permutation(drawn_rows)  # They were drawn in order of component.
        augmented[1:, is_in_class] = shuffled_rows.reshape(copy_count, -1, augmented.shape[2])


def _fit_mixture(
    rows: Array, weights: Array | None, component_count: int, covariance_type: CovarianceType, random: Random
) -> Components:
    component_count = min(component_count, len(rows))
    fit = gaussian_mixture(
        rows, component_count, covariance_type=covariance_type, sample_weight=weights, random_state=random
    )
    whiteners = as_whiteners(fit.precisions_cholesky, "the mixture", covariance_type, *fit.means.shape)
    return Components(fit.weights, fit.means, from_whiteners(whiteners))
