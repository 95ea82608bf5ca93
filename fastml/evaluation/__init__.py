"""Evaluates a table of predictions and builds a report. The entry point is `fastml.evaluate`."""

from fastml._extras import require_module

for _module in "pyarrow", "scipy", "psutil":
    require_module(_module, "fastml.evaluate", extra="tables")

from fastml.evaluation._evaluate import evaluate
from fastml.evaluation._report import Report

__all__ = ["Report", "evaluate"]
