"""Accumulators: `update` with each batch, `merge` with others, and `compute` what one call on all the rows gives."""

from fastml.streaming._base import Accumulator, load
from fastml.streaming._bounded import AucBounds, BoundedAuc
from fastml.streaming._counts import Confusion, Information
from fastml.streaming._rows import Grouped, Ranking
from fastml.streaming._sums import Calibration, Loss

__all__ = [
    "Accumulator",
    "AucBounds",
    "BoundedAuc",
    "Calibration",
    "Confusion",
    "Grouped",
    "Information",
    "Loss",
    "Ranking",
    "load",
]
