"""Conversion and validation of class labels."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fastml
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column
from fastml._inputs.numbers import as_scores, as_weights
from fastml.metrics import average_precision_score, group_auc_score, roc_auc_score

SCORES = [0.4, 0.1, 0.5, 0.8]
TEXT_CONTAINERS = {
    "list": list,
    "objects": lambda strings: np.array(strings, object),
    "NumPy variable width": lambda strings: np.array(strings, np.dtypes.StringDType(na_object=None)),
    "pandas": pd.Series,
    "pandas objects": lambda strings: pd.Series(strings, dtype=object),
    "pandas categorical": lambda strings: pd.Categorical(strings, ["unused", "yes", "no"]),
    "Polars": pl.Series,
    "Polars categorical": lambda strings: pl.Series(strings, dtype=pl.Categorical),
    "Polars enum": lambda strings: pl.Series(strings, dtype=pl.Enum(["unused", "yes", "no"])),
    "Arrow": pa.array,
    "Arrow views": lambda strings: pa.array(strings, pa.string_view()),
    "Arrow chunks": lambda strings: pa.chunked_array(
        [pa.array(strings[:1]).dictionary_encode(), pa.array(strings[1:]).dictionary_encode()]
    ),
}


@pytest.mark.parametrize(
    "pair", [(False, True), (-1, 1), (1, 2), (0.0, 1.0), (2**62, 2**62 + 1), ("a", "b"), (b"a", b"b")]
)
def test_the_larger_label_is_positive(pair):
    y = np.array(pair)[[1, 0, 0, 1]]
    assert roc_auc_score(y, SCORES) == 0.75
    assert average_precision_score(y, SCORES, pos_label=pair[1]) == pytest.approx(5 / 6)
    assert average_precision_score(y, SCORES, pos_label=pair[0]) == pytest.approx(1 / 2)


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
def test_text_from_every_container(container):
    convert = TEXT_CONTAINERS[container]
    strings = convert(["yes", "no", "no", "yes"])
    assert roc_auc_score(strings, SCORES) == 0.75
    result = group_auc_score([0, 0, 1, 1], [1, 4, 3, 2], strings, per_group=True)
    assert result.groups.tolist() == ["no", "yes"]
    assert result.auc.tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"y_true has a missing value .* row 2"):
        roc_auc_score(convert(["yes", "no", None, "yes"]), SCORES)


@pytest.mark.parametrize("dtype", ["U7", "S7", "S8", ">U7"])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_many_fixed_width_strings_decode_to_the_original_values(rng, dtype, thread_count):
    fastml.set_num_threads(thread_count)
    strings = rng.integers(0, 100_000, 400_000).astype(dtype)
    codes, levels = as_categories(strings, "groups")
    assert (levels[codes] == strings).all()
    assert levels.tolist() == list(dict.fromkeys(strings.tolist()))


@pytest.mark.parametrize("first_label", [0, 1])
def test_labels_sorted_over_several_blocks(first_label):
    y = np.repeat([first_label, 1 - first_label], 600_000)
    assert roc_auc_score(y, np.arange(y.size, dtype="f4")) == 1 - first_label
    y[-1] = 2
    with pytest.raises(ValueError, match="more than two classes"):
        roc_auc_score(y, y)


def test_a_label_with_zero_weight_is_ignored():
    assert roc_auc_score([1, 0, 0, 1, 2], [*SCORES, 0], sample_weight=[1, 1, 1, 1, 0]) == 0.75


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 0.5, 0, 0.5], "not a class label, 0.5, at row 1"),
        ([0, 1, np.inf, 1], "not a class label, inf, at row 2"),
        (np.array([0, 0.5, 0, 0.5], object), "not a class label, 0.5, at row 1"),
        (["a", np.nan, "a", np.nan], "missing value .* row 1"),
        (["a", 1, "a", 1], "mixes values of different types"),
        (np.array(["2020", "NaT", "2020", "2021"], "M8[Y]"), "missing value .* row 1"),
        ([[0, 1], [1], [0], [1]], "rows of one length"),
        (sparse.eye_array(4), "sparse"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        roc_auc_score(y, SCORES)


def test_pos_label_must_be_a_label():
    with pytest.raises(ValueError, match="pos_label=1 is not one of"):
        average_precision_score(["a", "b"], [1, 2])


def test_values_beyond_float64_stay_distinct():
    assert roc_auc_score([0, 1, 0], [2**63 + 1, 2**63 + 2, -1]) == 1
    assert roc_auc_score([0, 1], 1 + np.longdouble([0, 1]) * np.finfo(np.longdouble).eps) == 1
    keys = [2**63 + 1, 2**63 + 1, 2**63 + 2, 2**63 + 2, -1]
    assert group_auc_score([0, 1, 0, 1, 0], [1, 2, 3, 4, 5], keys) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("container", [np.asarray, lambda array: pd.Series(array, copy=False), pl.Series, pa.array])
def test_contiguous_floats_are_not_copied(dtype, container):
    values = np.ones(100, dtype)
    column = container(values)
    assert np.shares_memory(as_scores(as_column(column, "y_score"), "y_score"), values)
    assert np.shares_memory(as_weights(column), values)
