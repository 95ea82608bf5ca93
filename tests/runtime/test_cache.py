"""The kernel cache, exercised by real processes on a private copy of the package."""

import os
import pickle
import shutil
import stat
from typing import NamedTuple

import cloudpickle
import pytest

from fastml._inputs.kernels.checks import has_nan
from fastml._ranking.kernels.areas import compute_threshold_area
from fastml._runtime.jit import implements, kernel
from tests.samples import ROOT, run_python, start_python, wait_for_output

# The kernel is outside fastml, and its callee is in another file, which is the case that Numba's own cache gets wrong.
SOURCES = {
    "fastml/_inputs/offset.py": "OFFSET = 1\n",
    "fastml/_inputs/unrelated.py": "VALUE = 1\n",
    "fastml/_linalg/callee.py": """
from fastml._inputs import (
    offset,
)
from fastml._runtime.jit import inline
@inline
def add_offset(x):
    return x + offset.OFFSET
def get_factor(scale): ...
""",
    "fastml/_linalg/scale.py": """
from typing import NamedTuple
from fastml._linalg.callee import get_factor
from fastml._runtime.jit import implements
class Scale(NamedTuple):
    value: int
@implements(get_factor, Scale)
def _get_factor(scale):
    return scale.value * 1
""",
    "caller.py": """
from fastml._linalg.callee import add_offset, get_factor
from fastml._runtime.jit import kernel
@kernel
def run_probe(x, scale):
    return add_offset(x) * get_factor(scale) * 1
""",
}
CALL = """
import fastml._inputs.unrelated
from caller import run_probe
from fastml._linalg.scale import Scale
results = [run_probe(x, Scale(1)) for x in (1, 0.5)]
print(*results, "compiled" if run_probe.stats.cache_misses else "loaded")
"""


@pytest.fixture
def options(tmp_path):
    shutil.copytree(ROOT / "fastml", tmp_path / "fastml", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)
    return {"cwd": tmp_path, "FASTML_CACHE_DIR": tmp_path / "cache", "PYTHONDONTWRITEBYTECODE": 1}


@pytest.mark.slow
def test_code_is_reused_until_a_setting_changes(options):
    options |= {"FASTML_VECTOR_BYTES": 32}
    assert run_python(CALL, **options) == "2 1.5 compiled"
    assert run_python(CALL, **options) == "2 1.5 loaded"
    for setting in {"NUMBA_BOUNDSCHECK": 1}, {"NUMBA_CPU_NAME": "generic"}, {"FASTML_VECTOR_BYTES": 64}:
        assert run_python(CALL, **options | setting) == "2 1.5 compiled"


def test_only_an_edit_that_can_reach_a_kernel_compiles_it_again(options):
    assert run_python(CALL, **options) == "2 1.5 compiled"
    expected_after_edit = {
        "fastml/_inputs/unrelated.py": "2 1.5 loaded",
        "fastml/_inputs/offset.py": "3 2.5 compiled",
        "fastml/_linalg/scale.py": "6 5.0 compiled",
        "caller.py": "12 10.0 compiled",
    }
    for name, expected in expected_after_edit.items():
        (options["cwd"] / name).write_text(SOURCES[name].replace("1", "2"))
        assert run_python(CALL, **options) == expected


def test_closures_and_lambdas_do_not_share_compiled_code():
    def build_adder(addend):
        return kernel(lambda x: x + addend)

    doubler = kernel(lambda x: 2 * x)
    tripler = kernel(lambda x: 3 * x)
    assert [function(5) for function in (build_adder(1), build_adder(2), doubler, tripler)] == [6, 7, 10, 15]


def test_an_implementation_that_no_cache_key_covers_is_refused():
    foreign_class = NamedTuple("Foreign", [])  # noqa: UP014
    foreign_class.__module__ = "elsewhere"
    with pytest.raises(TypeError, match="must be in the module of compute_threshold_area"):
        implements(compute_threshold_area, foreign_class)(lambda area: 0)


def test_a_kernel_is_pickled_by_name():
    """A copy by value, as Dask would send with a closure, would have no disk cache."""
    payload = cloudpickle.dumps(has_nan)
    assert pickle.loads(payload) is has_nan
    assert len(payload) < 100


def test_other_users_can_read_the_cache_but_not_write_it(tmp_path, monkeypatch):
    directory = tmp_path / "parent/cache"
    monkeypatch.setenv("FASTML_CACHE_DIR", str(directory))
    previous_umask = os.umask(0)
    try:
        kernel(lambda x: x + 1)(1)
    finally:
        os.umask(previous_umask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (directory.parent, directory, *directory.iterdir())]
    assert modes == [0o755, 0o755, 0o644]


@pytest.mark.slow
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content, other_content: content[: len(content) // 2],
        lambda content, other_content: content[:500] + bytes([content[500] ^ 1]) + content[501:],
        lambda content, other_content: other_content,
    ],
    ids=["truncated", "flipped bit", "swapped"],
)
def test_a_corrupt_file_is_replaced(options, corrupt):
    run_python(CALL, **options)
    first, second = options["FASTML_CACHE_DIR"].iterdir()
    first.write_bytes(corrupt(first.read_bytes(), second.read_bytes()))
    assert run_python(CALL, **options) == "2 1.5 compiled"
    assert run_python(CALL, **options) == "2 1.5 loaded"


@pytest.mark.slow
def test_a_directory_that_cannot_be_written_only_costs_a_compile(options):
    # A file at the directory's path stops every user, whereas root ignores permissions.
    options["FASTML_CACHE_DIR"].write_text("")
    assert run_python(CALL, **options) == "2 1.5 compiled"


@pytest.mark.slow
def test_processes_can_fill_one_cache_concurrently(options):
    processes = [start_python(CALL, **options) for _ in range(4)]
    assert {wait_for_output(process).rpartition(" ")[0] for process in processes} == {"2 1.5"}
    assert [path.suffix for path in options["FASTML_CACHE_DIR"].iterdir()] == [".kernel"] * 2
    assert run_python(CALL, **options) == "2 1.5 loaded"
