"""Check AUC, the confusion matrix and MSE on more than 2**31 rows. It needs about 14 GB, so the tests exclude it.

Usage: python -m benchmarks.giant
"""

import time

import numpy as np

from fastml import metrics

TILE_ROW_COUNT = 1_000_003
TILE_COUNT = 2200


def check_metric(metric, *columns, scale=1):
    """Tiling the rows leaves a mean unchanged, and multiplies a count by `scale`."""
    tiled_columns = [np.tile(column, TILE_COUNT) for column in columns]
    start = time.perf_counter()
    result = metric(*tiled_columns)
    seconds = time.perf_counter() - start
    print(f"{metric.__name__} of {tiled_columns[0].size:,} rows: {seconds:.1f} s, {np.ravel(result)}")
    np.testing.assert_allclose(result, scale * metric(*columns), rtol=1e-12)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    y = rng.random(TILE_ROW_COUNT) < 0.01  # At this rate, the count of negatives alone exceeds 2**31.
    scores = (rng.integers(0, 200, TILE_ROW_COUNT) + 40 * y).astype(np.uint8)
    check_metric(metrics.roc_auc_score, y, scores)
    check_metric(metrics.confusion_matrix, y, scores > 220, scale=TILE_COUNT)
    check_metric(metrics.mean_squared_error, scores, scores[::-1].astype(np.int8))
