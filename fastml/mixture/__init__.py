"""Gaussian mixtures by EM. `fastml.estimators.GaussianMixture` wraps them for scikit-learn."""

from fastml.mixture._fit import MixtureResult, gaussian_mixture
from fastml.mixture._posterior import e_step, posterior

__all__ = ["MixtureResult", "e_step", "gaussian_mixture", "posterior"]
