"""Every family gives bitwise equal results, whatever the host program's threads, processes and cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import fastml
from tests.families import compute_digest
from tests.samples import ROOT, run_python, start_python, wait_for_output

pytestmark = pytest.mark.slow
IMPORTS = "import multiprocessing, fastml\nfrom tests.families import compute_digest\nfastml.set_num_threads(2)\n"
# Each process that starts with an empty cache compiles for itself, so these run one family. One covers the cache.
ONE_FAMILY = ("information",)
PRINT_DIGEST = IMPORTS + f"print(compute_digest(family_names={ONE_FAMILY}))"


@pytest.fixture(scope="module")
def expected_digest():
    return compute_digest()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_on_1_2_and_7_threads(is_weighted):
    digests = set()
    for thread_count in 1, 2, 7:
        fastml.set_num_threads(thread_count)
        digests.add(compute_digest(is_weighted))
    assert len(digests) == 1


def test_from_8_concurrent_threads(expected_digest):
    with ThreadPoolExecutor(8) as callers:
        assert set(callers.map(compute_digest, [False] * 8)) == {expected_digest}


@pytest.mark.parametrize("method", ["spawn", "fork"] if hasattr(os, "fork") else ["spawn"])
def test_in_children_of_a_process_that_has_used_its_threads(expected_digest, method):
    code = f"""
compute_digest()
with multiprocessing.get_context({method!r}).Pool(2) as pool:
    print(*pool.map(compute_digest, [0, 0]))
"""
    assert run_python(IMPORTS + code).split() == [expected_digest] * 2


def test_in_joblib_workers(expected_digest):
    code = "from joblib import Parallel, delayed\nprint(*Parallel(2)(delayed(compute_digest)() for _ in range(2)))"
    assert run_python(IMPORTS + code).split() == [expected_digest] * 2


@pytest.mark.parametrize("setup_code", ["import fastml.estimators, fastml.evaluation", "compute_digest()"])
def test_at_interpreter_exit(expected_digest, setup_code):
    assert (
        run_python(f"{IMPORTS}{setup_code}\nimport atexit\natexit.register(lambda: print(compute_digest()))")
        == expected_digest
    )


def test_8_processes_fill_one_cache_which_then_recovers_from_corruption(tmp_path):
    expected_digest = compute_digest(family_names=ONE_FAMILY)
    processes = [start_python(PRINT_DIGEST, FASTML_CACHE_DIR=tmp_path) for _ in range(8)]
    assert {wait_for_output(process) for process in processes} == {expected_digest}
    files = sorted(tmp_path.iterdir())
    assert {path.suffix for path in files} == {".kernel"}
    contents = [path.read_bytes() for path in files]
    for index, (path, content) in enumerate(zip(files, contents, strict=True)):
        variants = [content[:999], content[:-1] + b"?", contents[index - 1], b"", content, content]
        path.write_bytes(variants[index % len(variants)])
    assert run_python(PRINT_DIGEST, FASTML_CACHE_DIR=tmp_path) == expected_digest


def test_from_a_read_only_install_with_no_writable_home(tmp_path):
    expected_digest = compute_digest(family_names=ONE_FAMILY)
    for directory in "fastml", "tests":
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "home").write_text("")  # A file at this path also blocks root, which ignores permissions.
    original_paths = set(tmp_path.rglob("*"))
    for path in original_paths:
        path.chmod(0o555)
    unset_variables = dict.fromkeys(["FASTML_CACHE_DIR", "NUMBA_CACHE_DIR"], "")
    home_variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], tmp_path / "home")
    try:
        assert (
            run_python(PRINT_DIGEST, cwd=tmp_path, PYTHONDONTWRITEBYTECODE=1, **unset_variables, **home_variables)
            == expected_digest
        )
        assert set(tmp_path.rglob("*")) == original_paths
    finally:
        for path in original_paths:
            path.chmod(0o755)
