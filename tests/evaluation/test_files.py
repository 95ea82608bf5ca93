import gzip

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

import fastml
from fastml.evaluation import _budget
from tests.evaluation.logs import make_log

CLEAN_CSV = "y,s,site\n1,0.5,007\n0,0.25,7\n1,0.125,#x\n0,0.75,007\n1,0.875,7\n"


def evaluate_to_dicts(data, **options):
    return fastml.evaluate(data, **{"label": "y", "scores": "s", "by": "site", "group": "site"} | options).to_dicts()


def write_text_file(path, text):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def stringify_slice(row):
    """`pytest.approx` does not support nested dicts."""
    return row | {"slice": str(row["slice"])}


def test_every_source_gives_the_same_report(rng, tmp_path):
    log = make_log(rng, 900).astype({"new": float}).rename(columns={"new": "s", "country": "site"})
    log[:400].to_parquet(tmp_path / "1.parquet", row_group_size=150)
    log[400:].astype({"site": "category", "y": "int8"}).to_parquet(tmp_path / "2.parquet")
    feather.write_feather(log, tmp_path / "log.arrow", chunksize=100)
    log.to_csv(tmp_path / "log[1].csv.gz", index=False)
    log.to_csv(tmp_path / "log.tsv", sep="\t")
    pl.from_pandas(log).write_ndjson(tmp_path / "log.jsonl")
    files = [tmp_path / name for name in ("*.parquet", "log.arrow", "log[1].csv.gz", "log.tsv", "log.jsonl")]
    frame = pl.from_pandas(log)
    expected = evaluate_to_dicts(log, weight="w")
    tables = [
        frame,
        frame.lazy(),
        frame.cast({"site": pl.Categorical}),
        pa.table(log),
        log.to_dict("list"),
        log.convert_dtypes(),
    ]
    for data in *files, sorted(tmp_path.glob("*.parquet")), *tables:
        for actual_row, expected_row in zip(evaluate_to_dicts(data, weight="w"), expected, strict=True):
            assert stringify_slice(actual_row) == pytest.approx(stringify_slice(expected_row))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", " , "),
        CLEAN_CSV.replace("\n1,", "\nTRUE,").replace("\n0,", "\nfalse,").replace("y,s,site", "Y,S,Site"),
        "Clicks in May\n\n" + CLEAN_CSV + "\n\n",
        "Clicks in May,,\n,,\n" + CLEAN_CSV.replace("#x\n", "#x\n,,\n"),
    ],
)
def test_csv_dialects_give_the_same_report(tmp_path, text):
    rows = evaluate_to_dicts(write_text_file(tmp_path / "saved.csv", text))
    assert rows == evaluate_to_dicts(write_text_file(tmp_path / "clean.csv", CLEAN_CSV))
    assert rows[0]["value"] == 0.5
    assert {row["slice"].get("site") for row in rows} == {None, "007", "7", "#x"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", CLEAN_CSV.replace("0.75", ""), r"'s' has a missing value at line 5 of .*a\.csv"),
        ("a.csv", CLEAN_CSV.replace("0.75", "NA"), "missing value at line 5"),
        ("a.csv", CLEAN_CSV.replace("0.75", "75%"), "not a number, '75%', at line 5"),
        ("a.csv", CLEAN_CSV.replace("0.75", '"1,234"'), "decimals or thousands"),
        ("a.csv", CLEAN_CSV.replace("0.75", "0,75"), "line 5 of .* has 4 fields"),
        ("a.csv", CLEAN_CSV.replace("site", "s"), "2 columns named 's'"),
        ("a.csv", "", "empty"),
        ("a.csv", "y,s,site\n", "no rows"),
        ("a.jsonl", '{"y": 1, "s": 1, "site": 1}\n{"y": 0, "site": 1}\n', "'s' has a missing value at line 2"),
        ("a.parquet", "PAR1 and no more", "cannot read"),
    ],
)
def test_invalid_files_raise(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        evaluate_to_dicts(write_text_file(tmp_path / name, text))


def test_classes_that_are_numeric_in_the_first_batch(monkeypatch):
    monkeypatch.setattr(_budget, "_MAX_BATCH_ROWS", 2)
    log = {"y": np.array(["1", "2", "other", "1"]), "s": np.array(["1", "2", "1", "1"])}
    assert fastml.evaluate(log, label="y", scores="s", metrics="accuracy").to_dicts()[0]["value"] == 0.75


def test_near_duplicate_slice_values_get_a_note(tmp_path):
    path = write_text_file(tmp_path / "a.csv", "y,s,site\n1,0.5,Tom\u00e9\n0,0.25,Tome\u0301\n1,0.125,TOM\u00c9\n")
    report = fastml.evaluate(path, label="y", scores="s", by="site")
    assert len(report.slices) == 3
    assert "look alike but are kept apart" in report.notes[0]
