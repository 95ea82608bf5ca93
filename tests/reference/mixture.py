"""A naive E-step, from SciPy's densities."""

import numpy as np
from scipy import special, stats


def as_matrices(covariances, covariance_type, component_count, width):
    """Expand covariances of any type to the shape (component_count, width, width)."""
    if covariance_type in ("full", "tied"):
        return np.broadcast_to(covariances, (component_count, width, width))
    return np.eye(width) * np.reshape(covariances, (component_count, -1, 1))


def compute_e_step(X, weights, means, matrices):
    """Returns the responsibilities and the log densities."""
    log_densities = [
        stats.multivariate_normal(mean, matrix).logpdf(X) for mean, matrix in zip(means, matrices, strict=True)
    ]
    log_joints = np.reshape(log_densities, (len(means), -1)).T + np.log(weights)
    return special.softmax(log_joints, axis=1), special.logsumexp(log_joints, axis=1)
