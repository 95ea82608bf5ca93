"""Tables and calls that the tests of input share."""

import numpy as np
import pandas as pd
from pytest import approx
from sklearn.metrics import roc_auc_score

import fastml


def build_table(row_count=200):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, row_count)
    return pd.DataFrame({"y": y, "s": (rng.normal(size=row_count) + y).round(4)})


def evaluate_rows(data, **options):
    return fastml.evaluate(
        data, **{"label": "y", "scores": "s", "metrics": "auc", "curves": False} | options
    ).to_dicts()


def assert_reads_table(data, expected, **options):
    row = evaluate_rows(data, **options)[0]
    assert (row["rows"], row["value"]) == (len(expected), approx(roc_auc_score(expected.y, expected.s)))


def list_slices(data, by, **options):
    return [(row["slice"][by], row["rows"]) for row in evaluate_rows(data, by=by, **options)[1:]]


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content.to_parquet(path, index=False)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
