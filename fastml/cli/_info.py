"""The description of the environment that a bug report or a benchmark needs."""

import platform
from importlib import metadata

import llvmlite.binding
import numba

import fastml
from fastml._runtime.cache import get_cache_directory
from fastml._runtime.cpu import FEATURES
from fastml._runtime.simd import FAST_DOT_DTYPES, VECTOR_BYTES

_REQUIRED_PACKAGES = ("numpy", "numba", "llvmlite")
_OPTIONAL_PACKAGES = ("pyarrow", "duckdb", "scipy", "scikit-learn", "dask")
# LLVM marks an enabled feature with "+".
_VECTOR_FEATURE_PREFIXES = ("+avx", "+fma", "+sse4", "+neon", "+sve")


def describe_environment() -> dict[str, object]:
    """The versions, the CPU, the thread count and the cache, by display name."""
    kernel_paths = list(get_cache_directory().glob("*.kernel"))
    features = sorted(name.removeprefix("+") for name in FEATURES if name.startswith(_VECTOR_FEATURE_PREFIXES))
    return {
        "fastml": fastml.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: _get_version(package) for package in (*_REQUIRED_PACKAGES, *_OPTIONAL_PACKAGES)},
        "cpu": numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name(),
        "features": " ".join(features) or "none",
        "vectors": f"{8 * VECTOR_BYTES} bits, with dot products in {', '.join([*FAST_DOT_DTYPES, 'float32'])}",
        "threads": fastml.get_num_threads(),
        "cache": f"{get_cache_directory()} ({len(kernel_paths)} kernels)",
    }


def _get_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
