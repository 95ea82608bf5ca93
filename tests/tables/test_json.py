import json

import pytest

from tests.tables.sources import assert_reads_table, evaluate_rows, write_file

pytestmark = pytest.mark.usefixtures("block_bytes")


@pytest.fixture
def table(table):
    return table[:40]


def write_lines(path, objects):
    return write_file(path, "\n".join(item if isinstance(item, str) else json.dumps(item) for item in objects))


def test_hundreds_of_keys_and_one_that_first_appears_late(tmp_path, table):
    objects = [{"y": y} | ({"S": s} if index >= 25 else {}) for index, y, s in table.itertuples()]
    objects[0] |= {f"feature {index}": index for index in range(500)}
    path = write_lines(tmp_path / "a.jsonl", objects)
    assert_reads_table(path, table[25:], missing="drop")
    with pytest.raises(ValueError, match="has no column 'absent'"):
        evaluate_rows(path, scores="absent")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"y": 1, "s": 0.5', "line 32 of .* is not valid JSON"),
        ("[1, 0.5]", "line 32 of .* is not a JSON object"),
        ('{"y": 1, "s": "high"}', "not a number, 'high', at line 32 of"),
        ('{"y": 1, "s": null}', "'s' has a missing value at line 32 of"),
        ('{"y": 1, "s": 0.5, "s": 0.6}', "line 32 of .* cannot be read"),
    ],
)
def test_an_error_reports_its_line_number(tmp_path, table, line, message):
    objects = table.to_dict("records")
    objects[29:32] = ["", " \r", line]
    with pytest.raises(ValueError, match=message):
        evaluate_rows(write_lines(tmp_path / "a.jsonl", objects))


def test_arrays_indented_objects_and_windows_text(tmp_path, table):
    assert_reads_table(write_file(tmp_path / "a.json", table.to_json(orient="records")), table)
    indented = [json.dumps(item, indent=2) for item in table.to_dict("records")]
    assert_reads_table(write_lines(tmp_path / "b.json", indented), table)
    text = table.to_json(orient="records", lines=True)
    assert_reads_table(write_file(tmp_path / "no_suffix", "\ufeff" + text.replace("\n", "\r\n")), table)


def test_large_integers_are_not_rounded(tmp_path):
    objects = [{"y": index % 2, "s": 2**60 + index % 2, "user": 2**60 + index // 2} for index in range(30)]
    report = evaluate_rows(write_lines(tmp_path / "a.jsonl", objects), metrics="precision_at_k@2", group="user")
    assert report[0]["value"] == 0.5
    assert evaluate_rows(tmp_path / "a.jsonl")[0]["value"] == 1


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("p[1]", lambda score: [-score, score]),
        ("p.Click", lambda score: {"view": "x", "click": score}),
        ("p.models[0].score", lambda score: {"models": [{"score": score}]}),
        ("p[1]", lambda score: {"type": 0, "size": 3, "indices": [1], "values": [score]}),
    ],
)
def test_nested_scores(tmp_path, table, name, wrap):
    objects = [{"y": y, "p": wrap(s)} for _, y, s in table.itertuples()]
    assert_reads_table(write_lines(tmp_path / "a.jsonl", objects), table, scores=name)
