import csv
import json
from typing import NamedTuple

import pytest

import fastml
from fastml.cli._commands import run
from tests.evaluation.logs import make_log
from tests.samples import run_python

UNSAFE_TEXT = '=1+1<script>alert("x")</script>[red]\x1b'


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def command(rng, tmp_path, capsys):
    log = make_log(rng, 5000)
    log[UNSAFE_TEXT] = log["new"]
    log["country"] = log["country"].replace("fr", UNSAFE_TEXT)
    log.to_parquet(tmp_path / "log.parquet")
    common_arguments = ["evaluate", str(tmp_path / "*.parquet"), "--label", "y", "--score", "new", "--baseline", "old"]

    def run_command(*extra_arguments):
        status = run([*common_arguments, *extra_arguments])
        return CommandResult(status, *capsys.readouterr())

    return run_command


def test_requirements_decide_the_exit_status(command):
    status, stdout, stderr = command("--format", "json", "--metric", "log_loss", "--require", "auc.delta_low>0")
    document = json.loads(stdout, parse_constant=pytest.fail)
    assert (status, document["format_version"], len(document["results"])) == (0, 1, 4)
    assert stderr.startswith("Met: auc.delta_low > 0 for new")
    assert command("--require", "auc.delta_low>0", "--require", "old:auc.value >= 0.99").status == 1


def test_user_text_is_escaped_in_every_format(command, tmp_path):
    options = "--score", UNSAFE_TEXT, "--by", "country"
    stdout = command(*options, "--html", str(tmp_path / "page.html")).stdout
    assert "\x1b" not in stdout
    assert "[red]" in stdout
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "new is better than old" in page
    command(*options, "--format", "csv", "--output", str(tmp_path / "out.csv"))
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()))
    assert {row["score"] for row in rows} == {"old", "new", f"'{UNSAFE_TEXT}"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.parquet", "out.csv", "page.html"]


@pytest.mark.parametrize(
    ("extra_arguments", "message"),
    [
        (["--by", "contry"], "did you mean 'country'?"),
        (["--metric", "acuracy"], "did you mean 'accuracy'?"),
        (["--require", "auc>0"], "must be like"),
        (["--require", "old:auc.delta>0"], "needs a --baseline"),
        (["--require", "mae.value<1"], "add --metric mae"),
        (["--format", "xml"], "xml"),
        (["--colour"], "No such option"),
        (["absent.csv"], "no file matches"),
        (["--html", "absent/page.html"], "its directory does not exist"),
    ],
)
def test_bad_input_gives_one_line(command, extra_arguments, message):
    status, stdout, stderr = command(*extra_arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_an_input_is_never_overwritten(command, tmp_path):
    assert "would be overwritten" in command("--output", str(tmp_path / "log.parquet")).stderr


def test_info(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("FASTML_CACHE_DIR", str(tmp_path))
    fastml.set_num_threads(5)
    assert run(["info"]) == 0
    environment = dict(map(str.strip, line.split(":", 1)) for line in capsys.readouterr().out.splitlines())
    assert (environment["fastml"], environment["threads"], environment["cache"]) == (
        fastml.__version__,
        "5",
        f"{tmp_path} (0 kernels)",
    )


@pytest.mark.slow
def test_after_a_warm_up_other_data_compiles_nothing(tmp_path):
    assert str(tmp_path) in run_python(
        "from fastml.cli._commands import run; run(['warmup', 'information'])", FASTML_CACHE_DIR=tmp_path
    )
    cache_files = set(tmp_path.iterdir())
    code = "import fastml; print(fastml.information.mutual_information([0, 1, 0, 1], [0, 1, 0, 1], base=2))"
    assert run_python(code, FASTML_CACHE_DIR=tmp_path) == "1.0"
    assert set(tmp_path.iterdir()) == cache_files != set()


def test_a_warm_up_with_an_unwritable_cache_is_refused(capsys, monkeypatch, tmp_path):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("FASTML_CACHE_DIR", str(tmp_path / "file"))
    assert run(["warmup"]) == 2
    assert "cannot write the cache" in capsys.readouterr().err


def test_the_module_runs_as_a_command():
    assert "evaluate" in run_python("import runpy; runpy.run_module('fastml', run_name='__main__')")


@pytest.mark.parametrize(
    ("name", "expected_start"), [("a.JSON", "{"), ("a.csv", '"slice"'), ("a.html", "<!"), ("a", " ")]
)
def test_the_output_format_follows_the_suffix(command, tmp_path, name, expected_start):
    command("--output", str(tmp_path / name))
    assert (tmp_path / name).read_text().startswith(expected_start)
    command("--output", str(tmp_path / name), "--format", "json")
    assert json.loads((tmp_path / name).read_text())["format_version"] == 1


@pytest.mark.parametrize("format_name", ["table", "json", "csv", "html"])
def test_control_characters_never_reach_stdout(command, format_name):
    _, stdout, stderr = command("--by", "country", "--format", format_name)
    assert "[red]" in stdout
    assert "\x1b" not in stdout + stderr


def test_one_long_slice_value_does_not_pad_the_other_rows(rng):
    log = make_log(rng, 2000).astype({"user": str})
    log.loc[0, "user"] = "x" * 100_000
    text = fastml.evaluate(log, label="y", scores="new", metrics="auc", by="user").to_text()
    assert "x" * 100_000 in text
    assert len(text) < 130_000
