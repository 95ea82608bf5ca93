"""The common input rules, applied to every metric that takes rows."""

import inspect
import itertools
from decimal import Decimal
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from fastml import information, metrics
from tests.samples import EXPORTERS

ROWS = {
    "y_true": np.array([0, 1, 0, 1, 1, 0, 0, 1]),
    "y_score": np.array([1.0, 4, 5, 8, 2, 7, 3, 3]),
    "groups": np.array([5, 5, 5, 9, 9, 9, 2, 2]),
    "sample_weight": np.array([2.0, 2, 2, 1, 1, 1, 3, 3]),
}
# Each argument that takes rows, by its name. The predictions are integers, which every dtype represents.
ROWS |= dict.fromkeys(["labels_true", "x", "given"], ROWS["y_true"])
ROWS |= dict.fromkeys(["y_pred", "labels_pred", "y_proba", "y_prob", "y"], np.array([0.0, 1, 1, 1, 0, 0, 0, 1]))
ROWS["pred_decision"] = ROWS["y_score"]
FUNCTIONS = {name: getattr(metrics, name) for name in metrics.__all__ if name.islower() and name != "auc"}
FUNCTIONS |= {
    name: getattr(information, name) for name in ("mutual_information", "joint_entropy", "conditional_entropy")
}
OPTIONS = {"k": 2, "beta": 2, "output_dict": True}
for_every_metric = pytest.mark.parametrize("name", FUNCTIONS)


def list_row_arguments(name):
    names = [argument for argument in inspect.signature(FUNCTIONS[name]).parameters if argument in ROWS]
    return [argument for argument in names if (name, argument) != ("log_loss", "y_pred")]


def flatten_result(result):
    if isinstance(result, dict):
        result = tuple(result.values())
    if isinstance(result, tuple):
        return np.hstack([flatten_result(item) for item in result])
    return np.ravel(result)


def call_metric(name, **overrides):
    function = FUNCTIONS[name]
    columns = ROWS | overrides
    arguments = {argument: columns[argument] for argument in list_row_arguments(name)}
    options = {option: OPTIONS[option] for option in inspect.signature(function).parameters if option in OPTIONS}
    return flatten_result(function(**arguments, **options))


def copy_readonly(array):
    return np.frombuffer(array.tobytes(), array.dtype)


def copy_unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)


CONTAINERS = {
    "list": np.ndarray.tolist,
    "tuple": tuple,
    "strided": lambda array: array.repeat(2)[::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "swapped bytes": lambda array: array.astype(array.dtype.newbyteorder()),
    "read-only": copy_readonly,
    "unaligned": copy_unaligned,
    "one column": lambda array: array[:, np.newaxis],
    "nothing masked": partial(np.ma.array, mask=False),
    "objects": lambda array: array.astype(object),
    "decimals": lambda array: [Decimal(item) for item in array.tolist()],
    "pandas": lambda array: pd.Series(array, index=np.arange(8)[::-1]),
    "pandas nullable": lambda array: pd.Series(array).convert_dtypes(),
    "pandas on Arrow": lambda array: pd.Series(array).convert_dtypes(dtype_backend="pyarrow"),
    "pandas categorical": lambda array: pd.Series(array, dtype="category"),
    "pandas frame": pd.DataFrame,
    "Polars": pl.Series,
    "Polars frame": lambda array: pl.DataFrame({"column": array}),
    "Arrow": pa.array,
    "Arrow chunks": lambda array: pa.chunked_array([array[:3], array[3:]]),
    "Arrow dictionary": lambda array: pa.array(array).dictionary_encode(),
    **EXPORTERS,
} | {dtype: partial(np.asarray, dtype=dtype) for dtype in ("u1", "f2", "f4", "longdouble")}


@for_every_metric
def test_an_integer_weight_equals_repeated_rows(name):
    weights = np.array([2, 2, 2, 1, 1, 1, 0, 0])
    repeated = {argument: column.repeat(weights) for argument, column in ROWS.items()} | {"sample_weight": None}
    if "k" in inspect.signature(FUNCTIONS[name]).parameters:  # Weights apply to entire lists.
        repeated["groups"] = repeated["groups"] * 2 + np.array([0, 1, 0, 1, 0, 1, 0, 0, 0])
    assert_allclose(call_metric(name, sample_weight=weights), call_metric(name, **repeated), rtol=1e-14)


@for_every_metric
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_result(name, container):
    converted = {argument: CONTAINERS[container](column) for argument, column in ROWS.items()}
    assert_allclose(call_metric(name, **converted).astype(float), call_metric(name), rtol=1e-14)


@cache
def build_long_columns(row_count, stride):
    repeated = {
        argument: np.tile(column, row_count // column.size + 1)[:row_count] for argument, column in ROWS.items()
    }
    return {argument: column.repeat(stride)[::stride] for argument, column in repeated.items()}


@for_every_metric
@pytest.mark.parametrize("row_count", [8195, 600_001])
def test_long_strided_columns_match_contiguous_columns(name, row_count):
    for overrides in {}, {"sample_weight": None}:
        assert_allclose(
            call_metric(name, **build_long_columns(row_count, 3) | overrides),
            call_metric(name, **build_long_columns(row_count, 1) | overrides),
            rtol=0,
        )


@for_every_metric
def test_long_strided_booleans_and_bytes(name):
    dtypes = {"y_true": bool, "labels_true": bool, "x": bool, "given": bool, "sample_weight": "u1"}
    columns = {
        argument: column.astype(dtypes.get(argument, column.dtype))
        for argument, column in build_long_columns(70_001, 1).items()
    }
    strided = {argument: column.repeat(2)[::2] for argument, column in columns.items()}
    assert_allclose(call_metric(name, **strided).astype(float), call_metric(name, **columns), rtol=0)


@for_every_metric
@pytest.mark.parametrize("stride", [1, 2])
def test_a_missing_value_in_a_long_column_is_reported(name, stride):
    columns = build_long_columns(8195, stride)
    for argument, row in itertools.product(list_row_arguments(name), [5000, 8194]):
        column_with_nan = columns[argument].astype(float).repeat(stride)[::stride]
        column_with_nan[row] = np.nan
        with pytest.raises(ValueError, match=f"^{argument} has a missing value .* at row {row}$"):
            call_metric(name, **columns | {argument: column_with_nan})


@for_every_metric
def test_memory_mapped_input_is_read_and_not_written(name, tmp_path):
    for argument, column in ROWS.items():
        np.save(tmp_path / argument, column)
    mapped = {argument: np.load(tmp_path / f"{argument}.npy", mmap_mode="r+") for argument in ROWS}
    assert_allclose(call_metric(name, **mapped), call_metric(name), rtol=0)
    assert all((mapped[argument] == ROWS[argument]).all() for argument in ROWS)


def replace_rows(column, replacement):
    """The column as a list, with `replacement` in rows 3 and 6."""
    return [replacement if row in (3, 6) else item for row, item in enumerate(column.tolist())]


MISSING_VALUE_CONTAINERS = {
    "NaN": lambda column: np.array(replace_rows(column, np.nan)),
    "None": lambda column: replace_rows(column, None),
    "masked": lambda column: np.ma.array(column, mask=np.isin(range(8), [3, 6])),
    "pandas": lambda column: pd.Series(replace_rows(column, pd.NA)),
    "pandas nullable": lambda column: pd.Series(replace_rows(column, None), dtype="Int64"),
    "Polars": lambda column: pl.Series(replace_rows(column, None)),
    "Arrow": lambda column: pa.array(replace_rows(column, None)),
    "Arrow dictionary": lambda column: pa.chunked_array([pa.array(replace_rows(column, None)).dictionary_encode()]),
    "Arrow booleans": lambda column: pa.array(replace_rows(column > 0, None)),
}


@for_every_metric
@pytest.mark.parametrize("container", MISSING_VALUE_CONTAINERS)
def test_a_missing_value_is_reported(name, container):
    for argument in list_row_arguments(name):
        with pytest.raises(ValueError, match=f"^{argument} has a missing value .* at row 3$"):
            call_metric(name, **{argument: MISSING_VALUE_CONTAINERS[container](ROWS[argument])})


@for_every_metric
def test_bad_shapes_are_reported(name):
    for argument in list_row_arguments(name):
        with pytest.raises(ValueError, match=f"{argument} has 7"):
            call_metric(name, **{argument: ROWS[argument][:7]})
        with pytest.raises(ValueError, match=f"{argument} has no rows"):
            call_metric(name, **{argument: []})
        with pytest.raises(ValueError, match=f"{argument} must be a column"):
            call_metric(name, **{argument: 1})


@for_every_metric
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"sample_weight": replace_rows(ROWS["sample_weight"], -1)},
            "sample_weight has a negative.* -1.0, at row 3",
        ),
        (
            {"sample_weight": np.float32(replace_rows(ROWS["sample_weight"], np.inf))},
            "sample_weight .* inf, at row 3",
        ),
        ({"sample_weight": np.zeros(8)}, "zero in every row"),
        ({"sample_weight": np.full(8, 1e307)}, "sums to more than"),
    ],
)
def test_bad_weights_are_reported(name, overrides, message):
    with pytest.raises(ValueError, match=message):
        call_metric(name, **overrides)


@for_every_metric
def test_values_that_are_not_real_are_reported(name):
    for argument in list_row_arguments(name):
        with pytest.raises(ValueError, match=f"{argument} must hold"):
            call_metric(name, **{argument: ROWS[argument] + 0j})
    for argument in {"y_score", "y_proba", "y_prob", "pred_decision", "sample_weight"} & set(list_row_arguments(name)):
        with pytest.raises(ValueError, match=f"{argument} must hold real numbers"):
            call_metric(name, **{argument: ROWS[argument].astype(str)})
        with pytest.raises(ValueError, match=f"{argument} has a value that is not a number, '7', at row 3"):
            call_metric(name, **{argument: replace_rows(ROWS[argument], "7")})
