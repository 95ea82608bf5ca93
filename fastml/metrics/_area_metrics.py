"""The areas under curves, each as a kernel over the threshold counts."""

from typing import Any

from fastml._ranking.kernels.areas import AreaKernel, AveragePrecision, PartialRocArea, PrArea, RocArea
from fastml.metrics._metric import Metric
from fastml.metrics._registry import register_metric
from fastml.metrics._statistics import ThresholdCounts


def _register_area(name: str, kernel: AreaKernel, **fields: Any) -> Metric:
    register = register_metric(name, ThresholdCounts, prediction="score", bounds=(0, 1), **fields)
    return register(lambda: ThresholdCounts(kernel))


AUC = _register_area("auc", RocArea(), undefined_reason="it has only one class", convention="ties count half")
AVERAGE_PRECISION = _register_area(
    "average_precision",
    AveragePrecision(),
    undefined_reason="it has no positives",
    undefined_value=0.0,
    convention="a sum of steps, with no interpolation",
)
PR_AUC = _register_area(
    "pr_auc",
    PrArea(),
    undefined_reason="it has no positives",
    undefined_value=0.0,
    convention="true and false positives are interpolated between thresholds",
)
METRIC_BY_KERNEL_TYPE = frozendict(
    {RocArea: AUC, PartialRocArea: AUC, AveragePrecision: AVERAGE_PRECISION, PrArea: PR_AUC}
)
