"""The ROC, precision-recall and calibration curves of a report, each thinned to a fixed number of points."""

import math

import numpy as np

from fastml._counting.thinned_curves import ThinnedCurves, choose_thresholds, sum_curve_bins
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk
from fastml._tables.shuffle.partitions import Partitions
from fastml.evaluation._report_data import Curves
from fastml.evaluation._samples import Samples
from fastml.evaluation._schema import Schema
from fastml.evaluation._terms import get_column, get_weights

_POINT_COUNT = 128
# Up to this many rows, the scan's sample is too small to choose the thresholds, so a larger one is taken.
_MAX_RESAMPLED_ROWS = 1 << 19
_MAX_SAMPLE_VALUES = 1 << 20


def compute_curves(source: Partitions, schema: Schema, samples: Samples) -> Curves:
    """The curves of each numeric score over all rows. There are none unless a metric uses two classes."""
    score_indices = [index for index, statistics in enumerate(schema.scores) if not statistics.is_text]
    if "positive" not in schema.required_columns or len(schema.classes) < 2 or not score_indices:
        return {}
    if source.row_count <= _MAX_RESAMPLED_ROWS:
        score_samples = _sample_scores(source, score_indices)
    else:
        score_samples = {index: samples.scores[index] for index in score_indices}
    thresholds = {index: choose_thresholds(sample, _POINT_COUNT) for index, sample in score_samples.items()}

    def sum_bins(_: int, chunk: Chunk) -> dict[int, Array]:
        is_positive = get_column(chunk, "positive")
        return {
            index: sum_curve_bins(is_positive, get_column(chunk, index), get_weights(chunk), thresholds[index])
            for index in score_indices
        }

    curves: Curves = {"roc": {}, "precision_recall": {}, "calibration": {}}
    for index, bin_sums in source.sum(sum_bins).items():
        name = schema.roles.scores[index]
        thinned = ThinnedCurves(bin_sums)
        curves["roc"][name] = thinned.compute_roc()
        curves["precision_recall"][name] = thinned.compute_precision_recall()
        if schema.scores[index].is_within(0, 1):
            curves["calibration"][name] = thinned.compute_calibration()
    return curves


def _sample_scores(source: Partitions, score_indices: list[int]) -> dict[int, Array]:
    stride = math.ceil(source.row_count * len(score_indices) / _MAX_SAMPLE_VALUES)
    chunks = list(source.map(lambda _, chunk: {index: chunk[index][::stride].copy() for index in score_indices}))
    return {index: np.concatenate([chunk[index] for chunk in chunks]) for index in score_indices}
