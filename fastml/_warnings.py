"""Warning classes, and a function that issues them."""

import sys
import warnings
from types import FrameType


class UndefinedMetricWarning(UserWarning):
    """A metric has no value on this input, such as AUC with one class."""


class ConvergenceWarning(UserWarning):
    """A fit ended without meeting its convergence criterion."""


def warn(message: str, category: type[Warning] = UndefinedMetricWarning) -> None:
    """Warn at the line that called into fastml, at any call depth."""
    frame: FrameType | None = sys._getframe()
    stack_level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("fastml."):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, category, stacklevel=stack_level)
