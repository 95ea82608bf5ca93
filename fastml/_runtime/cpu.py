"""The CPU that kernels are compiled for, and the vector width that they use."""

import os
import platform

from numba.core import codegen, config

VECTOR_WIDTHS = (16, 32, 64)
_FEATURE_LIST = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(_FEATURE_LIST.split(","))
REGISTER_BYTES = 64 if "+avx512f" in FEATURES else 32 if "+avx2" in FEATURES else 16


def _get_vector_bytes() -> int:
    """Any width runs on any CPU, because LLVM splits a vector that is wider than a register."""
    setting = os.environ.get("FASTML_VECTOR_BYTES") or str(REGISTER_BYTES)
    if setting not in map(str, VECTOR_WIDTHS):
        raise ValueError(f"FASTML_VECTOR_BYTES must be one of {VECTOR_WIDTHS}, not {setting!r}")
    return int(setting)


VECTOR_BYTES = _get_vector_bytes()
# AVX-512 and 64-bit ARM have 32 vector registers, and other x86 CPUs 16.
REGISTERS = 32 if VECTOR_BYTES == 64 or platform.machine() in ("aarch64", "arm64") else 16
