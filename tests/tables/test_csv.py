import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastml._tables.batches import ReadRequest
from fastml._tables.sources import plan_partitions
from tests.tables.sources import assert_reads_table, evaluate_rows, list_slices, write_file

pytestmark = pytest.mark.usefixtures("block_bytes")
SPECIAL_CHARACTER_TEXT = st.text(alphabet="ab '\",;\t\r\n#\\é", max_size=30).map("x{}x".format)


def replace_line(text, line_number, replacement):
    lines = text.splitlines()
    lines[line_number - 1] = replacement
    return "\n".join(lines) + "\n"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    rows=st.lists(st.tuples(SPECIAL_CHARACTER_TEXT, SPECIAL_CHARACTER_TEXT), min_size=1, max_size=60),
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    is_compressed=st.booleans(),
)
def test_what_pythons_csv_module_writes_is_read_back(tmp_path, rows, delimiter, line_end, is_compressed):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_end).writerows([("first", "second"), *rows])
    content = text.getvalue().encode()
    path = write_file(tmp_path / "a.txt", gzip.compress(content) if is_compressed else content)
    request = ReadRequest(["first", "second"], frozenset(), frozenset(), frozenset(), 1 << 20, 1 << 20)
    batches = [batch for partition in plan_partitions(path, request).partitions for batch in partition()]
    columns = [[value for batch in batches for value in batch.columns[name].to_pylist()] for name in request.names]
    assert list(zip(*columns, strict=True)) == rows


def test_apostrophes_and_quotes_inside_a_value_are_text(tmp_path, table):
    text = table.assign(title="plain").to_csv(index=False)
    text = text.replace("plain", "'90s hits", 1).replace("plain", '5" disk', 1).replace("plain", "the kids'", 1)
    assert_reads_table(write_file(tmp_path / "a.csv", text), table)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('1,0.5,"unclosed', "line 150 of .* unbalanced quote"),
        ('1,0.5,"closed" early', "line 150 of .* text after a closing one"),
        ("1,0.5", "line 150 of .* has 2 fields, but the header has 3"),
        ("1,0,5,note", "line 150 of .* has 4 fields"),
        ("1,,note", "'s' has a missing value at line 150 of"),
        ("1,high,note", "'s' has a value that is not a number, 'high', at line 150 of"),
        (",,note", "'y' has a missing value at line 150 of"),
        ("s,y,note", "line 150 of .* is another header"),
    ],
)
@pytest.mark.parametrize("other_note", ["plain", "a, b"])
def test_an_error_reports_its_line_number(tmp_path, table, line, message, other_note, suffix):
    text = replace_line(table.assign(note=other_note).to_csv(index=False), 150, line)
    # Each of these would shift a count of rows away from the count of lines.
    earlier_lines = {20: "", 30: " ", 40: ",,", 50: '1,0.5,"two', 51: 'lines"', 140: "y,s,note", 145: ""}
    for line_number, replacement in earlier_lines.items():
        text = replace_line(text, line_number, replacement)
    path = write_file(tmp_path / f"a{suffix}", gzip.compress(text.encode()) if suffix.endswith("gz") else text)
    with pytest.raises(ValueError, match=message):
        evaluate_rows(path)


def test_an_error_among_many_small_files_names_its_file(tmp_path):
    for index in range(40):
        write_file(tmp_path / f"{index:02}.csv", f"y,s\n0,0.1\n1,{'' if index == 27 else 0.9}")
    with pytest.raises(ValueError, match=r"line 3 of .*27\.csv"):
        evaluate_rows(tmp_path)
    assert evaluate_rows(tmp_path, missing="drop")[0]["rows"] == 79


def test_a_quote_is_not_closed_by_the_next_file(tmp_path):
    write_file(tmp_path / "a.csv", 'y,s,note\n0,0.1,"open\n')
    write_file(tmp_path / "b.csv", 'y,s,note\n1,0.9,shut"\n')
    with pytest.raises(ValueError, match=r"line 2 of .*a\.csv has an unbalanced quote"):
        evaluate_rows(tmp_path)


def test_files_may_differ_in_delimiter_and_column_order(tmp_path, table):
    write_file(tmp_path / "a.csv", table[:70].to_csv(index=False))
    write_file(tmp_path / "b.csv", table[70:140][["s", "y"]].to_csv(index=False))
    write_file(tmp_path / "c.csv", table[140:].to_csv(sep=";", decimal=","))
    write_file(tmp_path / "d.csv", "")
    write_file(tmp_path / "e.csv", "y,s")
    assert_reads_table(tmp_path, table)


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_a_repeated_header_is_never_data(tmp_path, table, prefix):
    text = prefix + table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    assert_reads_table(write_file(tmp_path / "a.csv", text * 3), pd.concat([table] * 3))
    path = write_file(tmp_path / "b.csv", f"{prefix}y,s\ncat,cat\ndog,cat\n" * 2)
    assert [(row["rows"], row["value"]) for row in evaluate_rows(path, metrics="accuracy")] == [(4, 0.5)]


def test_classes_named_like_the_columns_are_data(tmp_path):
    path = write_file(tmp_path / "a.csv", "id,y,s\n1,y,s\n2,s,y\n3,y,y\n4,s,s\n")
    assert [(row["rows"], row["value"]) for row in evaluate_rows(path, metrics="accuracy")] == [(4, 0.5)]


def test_only_a_title_may_precede_the_header(tmp_path, table):
    text = table.to_csv(index=False)
    assert_reads_table(write_file(tmp_path / "a.csv", f'sep=,\n"Clicks, in May\nExported,2026\n\n{text}'), table)
    with pytest.raises(ValueError, match=r"line 1 of .* looks like data"):
        evaluate_rows(write_file(tmp_path / "b.csv", f"1,0.5\n0,0.25\n{text}"))


def test_decimal_commas_in_every_column(tmp_path, table):
    text = table.astype(float).to_csv(index=False, sep=";", decimal=",")
    assert_reads_table(write_file(tmp_path / "a.csv", text), table)


def test_a_point_beside_decimal_commas_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"line 3 of .* has '1\.234', in which the point may mark"):
        evaluate_rows(write_file(tmp_path / "a.csv", "y;s;w\n0;0,5;980\n1;0,75;1.234\n"), weight="w")


def test_another_delimiter_must_be_given(tmp_path, table):
    path = write_file(tmp_path / "a.txt", table.to_csv(index=False, sep=" "))
    with pytest.raises(ValueError, match="set delimiter"):
        evaluate_rows(path)
    assert_reads_table(path, table, delimiter=" ")
    with pytest.raises(ValueError, match="one ASCII character"):
        evaluate_rows(path, delimiter="::")


def test_other_encodings_are_named(tmp_path, table):
    text = table.assign(city=np.where(table.index == 150, "Köln", "Bonn")).to_csv(index=False)
    with pytest.raises(ValueError, match="UTF-16"):
        evaluate_rows(write_file(tmp_path / "a.csv", text.encode("utf-16")))
    path = write_file(tmp_path / "b.csv", text.encode("cp1252"))
    assert_reads_table(path, table)
    with pytest.raises(ValueError, match=r"line 152 of .* is not UTF-8"):
        list_slices(path, "city")
