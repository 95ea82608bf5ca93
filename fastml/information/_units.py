"""Validate the `base` and `correction` options, which all the measures accept."""

import math
from typing import Literal

from fastml._inputs.options import as_positive, check_choice

type Correction = Literal["miller-madow"] | None


def compute_nats_per_unit(base: float | None) -> float:
    """The divisor that converts nats to the unit of the logarithm's `base`."""
    if base is None:
        return 1.0
    if as_positive(base, "base") <= 1:
        raise ValueError(f"base must be above 1, not {base!r}")
    return math.log(base)


def is_bias_corrected(correction: Correction) -> bool:
    """Validate `correction`, and return whether it requests the Miller-Madow correction."""
    check_choice(correction, "correction", (None, "miller-madow"))
    return correction is not None
