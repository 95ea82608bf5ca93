"""The portable kernels that 64-bit ARM uses: they run on this CPU, and LLVM cross-compiles them for ARM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.cli._warmup import FAMILIES
from tests.families import compute_results
from tests.samples import run_python

CODE = """
import gc, platform, re, numba, numpy as np, llvmlite.binding as llvm
platform.machine = lambda: "aarch64"
from fastml._runtime import simd
from tests.families import FAMILIES, compute_results
assert (simd.VECTOR_BYTES, simd.REGISTERS) == (16, 32)
np.save({path!r}, compute_results(families=FAMILIES))
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=1)
dispatchers = [item for item in gc.get_objects() if isinstance(item, numba.core.dispatcher.Dispatcher)]
kernels = [dispatcher for dispatcher in dispatchers if dispatcher.py_func.__module__.startswith("fastml")]
for kernel in kernels:
    for signature in kernel.signatures:
        module = llvm.parse_assembly(kernel.inspect_llvm(signature))
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        print(kernel.__name__, len(re.findall(r"fmla\\s+v", machine.emit_assembly(module))))
"""


@pytest.mark.slow
def test_the_portable_kernels_agree_and_use_arm_vector_instructions(tmp_path):
    code = CODE.format(path=str(tmp_path / "results.npy"))
    output = run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", FASTML_CACHE_DIR=tmp_path / "cache")
    fma_counts = {name: int(count) for name, count in map(str.split, output.splitlines())}
    assert all(fma_counts[name] for name in ("sum_moments", "assign_rows", "run_parallel_batches", "sum_log_losses"))
    assert_allclose(np.load(tmp_path / "results.npy"), compute_results(families=FAMILIES), rtol=1e-8, atol=1e-12)
