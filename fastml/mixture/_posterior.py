"""Bayes' rule, for a mixture's components or for any likelihoods."""

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import as_array, as_contiguous, raise_for_first_invalid
from fastml._inputs.counts import as_counts, check_counts
from fastml._inputs.matrices import FeatureBlocks, as_points
from fastml._inputs.numbers import MAX_FLOAT, as_floats, check_within
from fastml._runtime.arrays import Array
from fastml.mixture._components import DensityParameters
from fastml.mixture._parameters import CovarianceType, as_covariances, as_mixing_weights
from fastml.mixture._passes import compute_posteriors, evaluate_rows


def e_step(
    X: ArrayLike,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    *,
    covariance_type: CovarianceType = "full",
) -> tuple[Array, Array]:
    """Each component's responsibility for each row, in proportion to its weight times its density.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    weights : array-like of shape (n_components,)
    means : array-like of shape (n_components, n_features)
    covariances : array-like
        In the shape that `MixtureResult` gives for the `covariance_type`.
    covariance_type : {"full", "tied", "diag", "spherical"}

    Returns
    -------
    responsibilities : ndarray of shape (n_rows, n_components)
    log_density : ndarray of shape (n_rows,)
        The mixture's log density at each row. Both are float32 for float32 rows.

    Examples
    --------
    >>> responsibilities, log_density = e_step([[0.0]], [0.75, 0.25], [[-1], [1]], [1, 1], covariance_type="spherical")
    >>> responsibilities.round(4), log_density.round(4)
    (array([[0.75, 0.25]]), array([-1.4189]))
    """
    rows = FeatureBlocks(X)
    checked_means = as_points(means, "means", rows)
    whiteners = as_covariances(covariances, "covariances", covariance_type, *checked_means.shape).whiteners
    mixing_weights = as_mixing_weights(weights, "weights", len(checked_means))
    parameters = DensityParameters(mixing_weights, checked_means, whiteners)
    outputs = evaluate_rows(rows, parameters, ["probabilities", "log_densities"])
    return outputs.probabilities, outputs.log_densities


def posterior(log_likelihood: ArrayLike, prior: ArrayLike) -> tuple[Array, Array]:
    """Bayes' rule in log space: P(h | x) = P(x | h)·P(h) / P(x), where the evidence P(x) sums the numerators.

    Parameters
    ----------
    log_likelihood : array-like of shape (n_rows, n_hypotheses) or (n_hypotheses,)
        log P(x | h). It may be -inf.
    prior : array-like of shape (n_hypotheses,), or that of `log_likelihood`
        Probabilities or counts, not logarithms. They are scaled to sum to 1.

    Returns
    -------
    probabilities : ndarray of the shape of `log_likelihood`
    log_evidence : ndarray of shape (n_rows,), or a scalar for one row

    Examples
    --------
    >>> probabilities, log_evidence = posterior(np.log([0.9, 0.1]), [0.01, 0.99])
    >>> probabilities.round(4), np.exp(log_evidence).round(4).item()
    (array([0.0833, 0.9167]), 0.108)
    """
    log_likelihoods = as_floats(as_array(log_likelihood, "log_likelihood"), "log_likelihood")
    log_prior = _as_log_prior(prior, log_likelihoods.shape)
    check_within(log_likelihoods, "log_likelihood", -np.inf, MAX_FLOAT, "an infinite value")
    rows = np.atleast_2d(log_likelihoods)
    if log_prior.ndim == 1:
        result = compute_posteriors(rows, log_prior)
    else:
        result = compute_posteriors(as_contiguous(rows + log_prior), np.zeros(rows.shape[1]))
    if result is None:
        max_log_joints = (rows + log_prior).max(axis=1)
        raise_for_first_invalid("log_likelihood", max_log_joints, np.isinf, "no hypothesis that the prior allows")
    probabilities, log_evidence = result
    if log_likelihoods.ndim == 1:
        return probabilities[0], log_evidence[0]
    return probabilities, log_evidence


def _as_log_prior(prior: ArrayLike, likelihood_shape: tuple[int, ...]) -> Array:
    """Validate `prior`, normalise it along its last axis, and take the logarithm in float64."""
    counts = as_counts(prior, "prior")
    if counts.shape not in (likelihood_shape, likelihood_shape[-1:]):
        raise ValueError(f"prior has shape {counts.shape}, but log_likelihood has shape {likelihood_shape}")
    check_counts(counts, "prior", -1)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(counts, dtype=np.float64) - np.log(counts.sum(-1, np.float64, keepdims=True)))
