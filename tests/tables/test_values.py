"""Classes, keys and scores keep their identity, whatever the format and the type."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from fastml.evaluation import _budget
from tests.samples import run_python
from tests.tables.sources import assert_reads_table, evaluate_rows, list_slices, write_file

LARGE = 2**60


@pytest.fixture(params=[1, 1 << 20], ids=["a batch for each row", "one batch"])
def batch_rows(request, monkeypatch):
    monkeypatch.setattr(_budget, "_MAX_BATCH_ROWS", request.param)


def iterate_sources(tmp_path, labels, predictions):
    table = pd.DataFrame({"y": labels.split(), "s": predictions.split()})
    yield table
    yield write_file(tmp_path / "a.csv", table.to_csv(index=False))


@pytest.mark.usefixtures("batch_rows")
@pytest.mark.parametrize(
    ("labels", "predictions", "expected"),
    [
        ("0389 389 4019 0420", "389 0389 4019 420", 0.25),
        ("01 02 03 03", "01 2 03 01", 0.5),
        ("01 1", "1 1", 0.5),
        ("1.10 1.1 2.5 2.5", "1.1 1.10 2.5 2.5", 0.5),
        ("None Mild Severe None", "None None None None", 0.5),
        ("None None", "None Mild", 0.5),
        ("1 NA other 1", "1 NA 1 NA", 0.5),
        ("1 2 3 3", "1 2 unsure 3", 0.75),
        ("1.000000e+00 2.000000e+00 3.000000e+00 3.000000e+00", "1 2 3 1", 0.75),
        ("TRUE false TRUE false", "1 0 0 0", 0.75),
        (f"{LARGE} {LARGE + 1} 3 {LARGE + 2}", f"{LARGE + 1} {LARGE + 2} 3 {LARGE}", 0.25),
        (f"{2**64 - 1} {2**64 - 2} 3 3", f"{2**64 - 2} {2**64 - 2} 3 4", 0.5),
        (f"{2**70 + 1} {2**70 + 2} 3 3", f"{2**70 + 2} {2**70 + 2} 3 4", 0.5),
    ],
)
def test_classes(tmp_path, labels, predictions, expected):
    for source in iterate_sources(tmp_path, labels, predictions):
        row = evaluate_rows(source, metrics="accuracy", missing="drop")[0]
        assert (row["value"], row["rows"]) == (expected, len(labels.split()))


@pytest.mark.usefixtures("batch_rows")
@pytest.mark.parametrize(
    ("labels", "predictions", "metrics", "message"),
    [
        ("01 02 03", "1 2 3", "accuracy", "cannot be matched safely: the column 'y' has the code '01'"),
        ("0.0 0.5 1.0", "0.5 0.25 0.75", "accuracy", "accuracy needs"),
        ("no yes no", "0.2 oops 0.3", None, "not a number, 'oops'"),
        ("0 1 1", "0.5 None 0.7", None, "missing value"),
        ("0 1 1", f"0.5 {LARGE + 1} {LARGE}", "auc", r"cannot be matched|past 2\*\*53|neither float64"),
    ],
)
def test_what_cannot_be_matched_is_refused(tmp_path, labels, predictions, metrics, message):
    for source in iterate_sources(tmp_path, labels, predictions):
        with pytest.raises(ValueError, match=message):
            evaluate_rows(source, metrics=metrics)


def test_typed_classes_that_cannot_be_matched_are_refused():
    with pytest.raises(ValueError, match="has the code '01', but 's' has the number 1"):
        evaluate_rows({"y": ["01", "1", "2"], "s": [1, 1, 2]}, metrics="accuracy")
    with pytest.raises(ValueError, match="'s' holds floats too large"):
        evaluate_rows({"y": LARGE + np.arange(3), "s": LARGE + np.arange(3.0)}, metrics="accuracy")


def test_zero_padded_numbers_are_numbers_for_other_metrics(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,s\n007,7\n7,008\n")
    assert evaluate_rows(path, metrics="mae")[0]["value"] == 0.5


@pytest.mark.usefixtures("batch_rows")
@pytest.mark.parametrize("sign", [1, -1])
def test_decimal_scores_are_ranked_exactly(sign):
    steps = [0, 1, 2, 3, 1, 10**14]  # The last is a float's spacing or two above the others.
    scores = [Decimal(f"{sign * (5 * 10**29 + step)}e-30") for step in steps]
    table = pd.DataFrame({"y": [0, 1, 0, 1, 0, 1], "s": sign * np.array(steps)})
    assert_reads_table({"y": table.y, "s": pa.array(scores, pa.decimal128(38, 30))}, table)


def test_a_decimal_equals_its_threshold():
    scores = pa.array([Decimal("0.3"), Decimal("0.7")], pa.decimal128(38, 18))
    assert evaluate_rows({"y": [1, 1], "s": scores}, metrics="recall@0.30000000000000004")[0]["value"] == 0.5


def build_instants(unit):
    return pa.array([datetime.datetime(2026, 3, 1, 12), datetime.datetime(2026, 3, 1, 13)], pa.timestamp(unit))


UUIDS = [uuid.UUID(int=2**127 + index) for index in range(2)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("7 8", "7.0 8.0"),
        ("7 x", "7.0 x"),
        ("7 8", pa.array([7.0, 8.0])),
        (f"{LARGE} {LARGE + 1}", pa.array([LARGE, LARGE + 1])),
        ("7 8", pa.array([Decimal("7.00"), Decimal("8.00")])),
        (" ".join(map(str, UUIDS)), pa.array(UUIDS)),
        ("2026-03-01T12:00:00 2026-03-01T13:00:00", "2026-03-01T12:00:00.000 2026-03-01T13:00:00.000"),
        (build_instants("ms"), build_instants("ns")),
    ],
)
def test_one_key_in_two_files_is_one_group_and_one_slice(tmp_path, first, second):
    for label, keys in enumerate((first, second)):
        columns = {"y": [label] * 2, "s": [0.5, 0.1 + 0.8 * label]}
        if isinstance(keys, str):
            write_file(tmp_path / f"{label}.csv", pd.DataFrame(columns | {"key": keys.split()}).to_csv())
        else:
            parquet.write_table(pa.table(columns | {"key": keys}), tmp_path / f"{label}.parquet")
    assert evaluate_rows(tmp_path, group="key", metrics="group_auc")[0]["value"] == 0.75
    assert [row_count for _, row_count in list_slices(tmp_path, "key")] == [2, 2]


def test_keys_that_cannot_be_matched_are_refused(tmp_path):
    write_file(tmp_path / "a.csv", "y,s,key\n0,0.5,2026-03-01 12:00:00\n")
    parquet.write_table(pa.table({"y": [1, 1], "s": [0.1, 0.9], "key": build_instants("ms")}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="'key' holds dates or timestamps and text"):
        evaluate_rows(tmp_path, group="key")


# Two values of each type, in the order of their slices, and those slices' names.
KEY_TYPES = {
    "uuid": (pa.array(UUIDS), list(map(str, UUIDS))),
    "Polars objects": (pl.Series(UUIDS, dtype=pl.Object), list(map(str, UUIDS))),
    "pandas intervals": (pd.Series(pd.IntervalIndex.from_breaks([9, 10, 11])), ["(9, 10]", "(10, 11]"]),
    "pd.cut": (pd.Series(pd.cut([9.5, 10.5], [9, 10, 11])), ["(9, 10]", "(10, 11]"]),
    "periods": (pd.Series(pd.period_range("2026-09", periods=2, freq="M")), ["2026-09", "2026-10"]),
    "Arrow intervals": (
        pa.array([pa.MonthDayNano([9, 0, 0]), pa.MonthDayNano([10, 0, 0])]),
        ["9 months 0 days 0 ns", "10 months 0 days 0 ns"],
    ),
    "durations": (pa.array([9 * 3600, 10 * 3600], pa.duration("s")), ["9:00:00", "10:00:00"]),
    "binary_view": (pa.array([b"a", b"b"], pa.binary_view()), ["b'a'", "b'b'"]),
    "Int128": (pl.Series([2**100, 2**100 + 1], dtype=pl.Int128), [2**100, 2**100 + 1]),
    "Python integers": ([2**64, 2**64 + 1], [2**64, 2**64 + 1]),
    "StringDType": (np.array(["a", "b"], np.dtypes.StringDType()), ["a", "b"]),
    "ordered": (pd.Series(pd.Categorical(["low", "high"], ["none", "low", "high"], ordered=True)), ["low", "high"]),
    "Enum": (pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])), ["low", "high"]),
    "versions": (["7.1", "7.10"], ["7.1", "7.10"]),
}


@pytest.mark.parametrize("key_type", KEY_TYPES)
def test_column_types_as_groups_and_slices(key_type):
    keys, expected = KEY_TYPES[key_type]
    rows = [1, 0, 0, 1]
    if isinstance(keys, list):
        keys = [keys[row] for row in rows]
    elif isinstance(keys, pa.Array):
        keys = pa.concat_arrays([keys[row : row + 1] for row in rows])
    else:
        keys = keys.gather(rows) if isinstance(keys, pl.Series) else keys.take(rows)
    table = {"y": [0, 0, 1, 1], "s": [0.1, 0.5, 0.5, 0.9], "key": keys}
    assert list_slices(table, "key") == [(name, 2) for name in expected]
    assert evaluate_rows(table, group="key", metrics="group_auc")[0]["value"] == 0.75


def test_types_that_are_specific_to_polars_or_pandas(tmp_path, table):
    wide_keys = pl.Series(table.index % 2, dtype=pl.Int128) + pl.Series([2**100], dtype=pl.Int128)
    pl.from_pandas(table).with_columns(key=wide_keys).write_parquet(tmp_path / "a.parquet")
    assert list_slices(tmp_path / "a.parquet", "key") == [(2**100, 100), (2**100 + 1, 100)]
    path = write_file(tmp_path / "b.parquet", table.assign(key=pd.Period("2026-09")))
    code = (
        f"import fastml; print(fastml.evaluate({str(path)!r}, label='y', scores='s', metrics='auc', by='key').slices)"
    )
    assert run_python(code) == "[{}, {'key': '2026-09'}]"


def test_an_order_of_categories_holds_across_files(tmp_path, table):
    for name, sizes in ("a", ["small", "large"]), ("b", ["small", "medium", "large"]):
        column = pd.Categorical(np.resize(sizes, 200), sizes, ordered=True)
        write_file(tmp_path / f"{name}.parquet", table.assign(size=column))
    assert [name for name, _ in list_slices(tmp_path, "size")] == ["small", "medium", "large"]


def build_spark_vector(score):
    if score < 0:
        return {"type": 0, "size": 3, "indices": [0, 1], "values": [9.0, score]}
    if score < 0.5:
        return {"type": 0, "size": 3, "indices": [2], "values": [9.0]}
    return {"type": 1, "size": None, "indices": None, "values": [9.0, score, 9.0]}


def test_nested_scores(tmp_path, table):
    table.loc[table.s.between(0, 0.5, "left"), "s"] = 0
    columns = {
        "list[1]": pa.array([[9, score] for score in table.s]),
        "fixed[1]": pa.array([[9, score] for score in table.s], pa.list_(pa.float64(), 2)),
        "struct.click": pa.array([{"view": 9, "click": score} for score in table.s]),
        "map.click": pa.array([[("click", score)] for score in table.s], pa.map_(pa.string(), pa.float64())),
        "vector[1]": pa.array(list(map(build_spark_vector, table.s))),
    }
    nested = pa.table({"y": table.y} | {name.split("[")[0].split(".")[0]: column for name, column in columns.items()})
    parquet.write_table(nested, tmp_path / "a.parquet")
    for name in columns:
        assert_reads_table(tmp_path / "a.parquet", table, scores=name)
        assert_reads_table(nested[50:], table[50:], scores=name)
    assert_reads_table({"y": table.y, "p": np.c_[-table.s, table.s]}, table, scores="p[1]")
    messages = {
        "list[2]": "missing value",
        "struct.clik": "did you mean 'click'",
        "y[0]": "needs a list",
        "list": "name",
    }
    for name, message in messages.items():
        with pytest.raises(ValueError, match=message):
            evaluate_rows(nested, scores=name)


@pytest.mark.parametrize("group", [None, "user"])
@pytest.mark.parametrize("by", ["is_new", "rate", "day", "time"])
def test_every_format_gives_the_same_bootstrap_report(tmp_path, table, by, group):
    days = pd.Timestamp("2026-03-01 10:30") + pd.to_timedelta(table.index % 3, "D")
    table = table.assign(user=table.index % 37, is_new=table.index % 4 == 0, rate=table.index % 3 * 4.75)
    table = table.assign(day=days.date, time=days)
    for index, rows in enumerate((table[:90], table[90:])):
        write_file(tmp_path / f"csv/{index}.csv", rows.to_csv())
        write_file(tmp_path / f"parquet/{index}.parquet", rows)
    pl.from_pandas(table).write_ndjson(tmp_path / "a.jsonl")
    feather.write_feather(table, tmp_path / "a.arrow", chunksize=64)
    options = {"by": by, "group": group, "interval": "bootstrap", "n_resamples": 64}
    expected = evaluate_rows(table, **options)
    for source in tmp_path.iterdir():
        assert evaluate_rows(source, **options) == expected
