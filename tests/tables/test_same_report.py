"""Edge-case values give one result, or one error, from every format and container."""

import duckdb
import pandas as pd
import pytest

import fastml
from tests.tables.sources import assert_reads_table, evaluate_rows, list_slices, write_file


@pytest.fixture(params=["pandas", "parquet", "csv", "jsonl"])
def to_source(request, tmp_path):
    def convert(frame):
        if request.param == "pandas":
            return frame
        if request.param == "parquet":
            return write_file(tmp_path / "a.parquet", frame)
        text = frame.to_csv(index=False) if request.param == "csv" else frame.to_json(orient="records", lines=True)
        return write_file(tmp_path / f"a.{request.param}", text)

    return convert


def test_spaces_accents_and_empty_text(to_source):
    keys = ["a", "a ", "\u00e9", "e\u0301", "", " "]
    source = to_source(pd.DataFrame({"y": [0, 1] * 3, "s": [0.1, 0.2, 0.9, 0.8, 0.3, 0.4], "k": keys}))
    assert list_slices(source, "k", missing="drop") == [("a", 2), ("\u00e9", 2), (None, 2)]
    assert evaluate_rows(source, group="k", metrics="group_auc", missing="drop")[0]["value"] == 0.5
    row = evaluate_rows(source, label="k", scores="k", weight="s", metrics="accuracy", missing="drop")[0]
    assert row["rows"] == 4


def test_a_score_that_is_not_a_probability_is_located(to_source):
    source = to_source(pd.DataFrame({"y": [0, 1, 0, 1], "s": [None, 0.2, 1.2, 0.8]}))
    with pytest.raises(ValueError, match=r"to 1\.2; see (row 2 of|line 4 of \S+csv|line 3 of \S+jsonl)"):
        evaluate_rows(source, metrics="log_loss", missing="drop")


@pytest.mark.usefixtures("block_bytes")
def test_na_is_missing_only_among_numeric_keys(tmp_path, table):
    keys = ["1"] * 100 + ["2"] * 90 + ["NA"] * 10
    path = write_file(tmp_path / "a.csv", table.assign(k=keys, country=["FR", *keys[1:]]).to_csv(index=False))
    assert list_slices(path, "k") == [(1, 100), (2, 90), (None, 10)]
    assert ("NA", 10) in list_slices(path, "country")
    with pytest.raises(ValueError, match="'k' has a missing value at line 192"):
        evaluate_rows(path, group="k")


@pytest.mark.parametrize("container", [set, dict.fromkeys])
def test_a_mapping_or_a_set_is_not_a_column(container):
    with pytest.raises(ValueError, match="'s' must be a sequence of rows"):
        evaluate_rows({"y": [0, 1], "s": container([0, 1])})


def test_a_pandas_index_and_a_sparse_column(table):
    assert_reads_table(table.astype({"s": "Sparse[float64]"}).set_index("y"), table)


def test_a_lone_surrogate_names_its_column():
    with pytest.raises(ValueError, match="the column 'k' must hold"):
        evaluate_rows({"y": [0, 1], "s": [0, 1], "k": ["\ud83d"] * 2}, by="k")


@pytest.mark.parametrize("type_name", ["date", "timestamp"])
def test_an_infinite_date_is_a_slice(tmp_path, type_name):
    query = f"select 1 y, 1 s, unnest(['infinity', '-infinity'])::{type_name} k"
    duckdb.sql(query).write_parquet(str(tmp_path / "a.parquet"))
    assert list_slices(tmp_path / "a.parquet", "k") == [("-infinity", 1), ("infinity", 1)]


def test_rows_of_text_above_the_header_are_not_a_title(tmp_path):
    rows = "y,s\ncat,cat\ndog,dog\n"
    assert evaluate_rows(write_file(tmp_path / "a.csv", "Model,first\n" + rows), metrics="accuracy")[0]["rows"] == 2
    with pytest.raises(ValueError, match=r"line 1 of \S+ looks like data"):
        evaluate_rows(write_file(tmp_path / "b.csv", "cat,dog\n" + rows), metrics="accuracy")


def test_concatenated_json_with_byte_order_marks(tmp_path, table):
    texts = ["\ufeff" + rows.to_json(orient="records", lines=True) for rows in (table[:90], table[90:])]
    assert_reads_table(write_file(tmp_path / "a.jsonl", "".join(texts)), table)


def test_a_third_label(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,s\n0,0.1\n1,0.8\nTotal,0.9\n")
    with pytest.raises(ValueError, match="'Total', at line 4"):
        evaluate_rows(path)
    notes = fastml.evaluate(path, label="y", scores="s", metrics="auc", positive=1).notes
    assert "All 2 other classes are negative, among them ['0', 'Total']." in notes
    with pytest.raises(ValueError, match="spells the positive class in several ways"):
        evaluate_rows({"y": ["no", "yes", "Yes"], "s": [0, 1, 1]}, positive="yes")
