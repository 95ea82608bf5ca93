"""The command's exit status, whatever its standard streams and signals do."""

import os
import signal
import subprocess
import sys
import time

import pytest

from fastml._runtime.interrupts import defer_interrupt
from tests.samples import ROOT

COMMAND = '"$0" -m fastml evaluate "$1" --label y --score s --metric auc --format csv'


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log.csv").write_text("y,s\n0,0.1\n1,0.4\n0,0.5\n1,0.8\n")
    return tmp_path / "log.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_status", "has_output"),
    [
        ("--require 'auc.value>0.5' 2>&-", 0, True),
        ("--require 'auc.value>0.5' 2>/dev/full", 0, True),
        ("--require 'auc.value>0.5' <&- >&- 2>&-", 0, False),
        ("--require 'auc.value>0.5' 2>&1 | true", 0, False),
        ("--require 'auc.value>0.9' 2>&1 | true", 1, False),
        ("--by absent 2>&-", 2, False),
        (">/dev/full", 2, False),
    ],
)
def test_unusable_streams_keep_the_exit_status(path, arguments, expected_status, has_output):
    command = ["bash", "-o", "pipefail", "-c", f"{COMMAND} {arguments}", sys.executable, path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, '"auc",0.75' in result.stdout) == (expected_status, has_output)
    assert "Traceback" not in result.stderr
    assert "Met" not in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("delay_seconds", [0, 0.13, 0.41])
def test_ctrl_c_during_compilation_prints_one_line(path, tmp_path, delay_seconds):
    cache_directory = tmp_path / "cache"
    process = subprocess.Popen(
        ["bash", "-c", f"exec {COMMAND} --metric log_loss --metric ece", sys.executable, path],
        cwd=ROOT,
        env=os.environ | {"FASTML_CACHE_DIR": str(cache_directory)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background test run ignores it.
    )
    while not cache_directory.exists() and process.poll() is None:
        time.sleep(0.01)
    time.sleep(delay_seconds)
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=120)
    assert (process.returncode, stderr) == (130, "fastml: interrupted\n")


def test_a_deferred_interrupt_is_raised_at_the_end_of_the_block():
    events = []

    def run_block():
        with defer_interrupt():
            signal.raise_signal(signal.SIGINT)
            events.append("finished")

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_block()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert events == ["finished"]


@pytest.mark.slow
def test_standard_input_and_an_output_that_names_stdout(path, tmp_path):
    command = COMMAND.replace('"$1"', "-")
    script = f'echo earlier > "$2"; cat "$1" | {command} --output /dev/stdout >> "$2"; echo later >> "$2"'
    subprocess.run(["bash", "-c", script, sys.executable, path, tmp_path / "out"], cwd=ROOT, check=True)
    first, _, row, last = (tmp_path / "out").read_text().splitlines()
    assert (first, last) == ("earlier", "later")
    assert '"auc",0.75' in row
