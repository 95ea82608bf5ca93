import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from fastml.mixture import e_step, posterior
from tests.reference import mixture as reference
from tests.samples import LENGTHS


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-11), ("f4", 1e-3)])
def test_e_step_matches_the_reference(rng, covariance_type, dtype, tolerance):
    row_counts = [1, *LENGTHS]
    widths = [*range(1, 19), 33, 70, 5]
    component_counts = [*range(1, 12)] * 2
    for row_count, width, component_count in zip(row_counts, widths, component_counts, strict=False):
        X = rng.normal(size=(row_count, width)).astype(dtype)
        means = rng.normal(size=(component_count, width))
        weights = rng.dirichlet([1] * component_count)
        factors = rng.normal(size=(component_count, width, 2 * width)) / width**0.5
        full = factors @ factors.mT + 0.1 * np.eye(width)
        by_type = {"full": full, "tied": full[0], "diag": full.diagonal(0, 1, 2), "spherical": full[:, 0, 0]}
        covariances = by_type[covariance_type]
        matrices = reference.as_matrices(covariances, covariance_type, component_count, width)
        expected_outputs = reference.compute_e_step(X, weights, means, matrices)
        actual_outputs = e_step(X, weights, means, covariances, covariance_type=covariance_type)
        for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
            assert_allclose(actual, expected.astype(dtype), rtol=tolerance, atol=1e-36, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_row_far_from_every_mean(dtype):
    X = np.r_[np.zeros(2000), 5000, -1e18].astype(dtype)[:, np.newaxis]
    responsibilities, log_densities = e_step(X, [0.5, 0.5], [[0], [1]], [1, 1], covariance_type="spherical")
    assert responsibilities[-2].tolist() == [0, 1]
    assert_allclose(log_densities[-2:], [-(4999**2) / 2 - 1.612085713764618, -5e35], rtol=1e-7)
    assert_allclose(responsibilities.sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("shape", [(3,), (1, 1), (33, 2), (70_000, 9)])
def test_bayes_rule(rng, shape):
    log_likelihoods = rng.normal(-5000, 30, shape)
    for prior in rng.random(shape[-1]), rng.random(shape):
        log_joints = log_likelihoods + np.log(prior / prior.sum(-1, keepdims=True))
        probabilities, log_evidence = posterior(log_likelihoods, prior)
        assert_allclose(probabilities, special.softmax(log_joints, -1), rtol=1e-10, strict=True)
        assert_allclose(log_evidence, special.logsumexp(log_joints, -1), rtol=1e-14, strict=True)


def test_impossible_hypotheses():
    assert posterior([-np.inf, -1, 0], [1, 1, 0])[0].tolist() == [0, 1, 0]
    for log_likelihoods, prior, message in [
        ([[0, 0], [-np.inf, 0]], [1, 0], "no hypothesis that the prior allows at row 1"),
        ([[0, np.nan]], [1, 1], "missing value .* at row 0, column 1"),
        ([[0, np.inf]], [1, 1], "infinite"),
        ([[0, 0]], [-1, -2], "prior has a negative"),
        ([[0, 0]], [1, 1, 1], "prior has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            posterior(log_likelihoods, prior)
