"""Histograms, entropy, divergences and mutual information. Results are in nats unless `base` is given."""

from fastml._counting.histogram import Histogram
from fastml.information._distributions import cross_entropy, entropy, js_divergence, kl_divergence
from fastml.information._features import information_gain, mutual_information_matrix
from fastml.information._histogram import histogram
from fastml.information._pairs import conditional_entropy, joint_entropy, mutual_information

__all__ = [
    "Histogram",
    "conditional_entropy",
    "cross_entropy",
    "entropy",
    "histogram",
    "information_gain",
    "joint_entropy",
    "js_divergence",
    "kl_divergence",
    "mutual_information",
    "mutual_information_matrix",
]
