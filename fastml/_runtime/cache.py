"""A disk cache for compiled kernels.

Numba's own cache misses edits to callees, ignores compile flags, and shares one index file between writers.
Here each compiled variant is one file, named by a hash of everything that affects its code, written by atomic
rename and checksummed. A file that cannot be read or written costs a compile and nothing else.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType

import llvmlite
import numba
import numpy as np
from numba.core import compiler, config, serialize, types
from numba.core.base import BaseContext
from numba.core.codegen import CPUCodegen
from numba.core.runtime import rtsys
from numba.core.typing import Signature
from numba.misc.appdirs import user_cache_dir

from fastml._runtime.cpu import REGISTERS, VECTOR_BYTES
from fastml._runtime.sources import compute_source_digest

_CODE_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT", "USING_SVML")
# Another user may run the kernels, as in a container. Whatever the umask, only the owner may replace machine code.
_DIRECTORY_MODE = 0o755
_FILE_MODE = 0o644
_CHECKSUM_BYTES = 32

# Numba passes either a signature or only its argument types.
type VariantKey = Signature | tuple[types.Type, ...]


def get_cache_directory() -> Path:
    """The directory that stores compiled kernels."""
    if directory := os.environ.get("FASTML_CACHE_DIR"):
        return Path(directory)
    return Path(config.CACHE_DIR, "fastml") if config.CACHE_DIR else Path(user_cache_dir("fastml", False))


def check_writable() -> None:
    """Raise OSError unless the cache directory is writable."""
    directory = get_cache_directory()
    try:
        if _has_unexpanded_home(directory):
            raise OSError("there is no home directory")
        _create_directory(directory)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise OSError(f"cannot write the cache in {directory}: {error}; set FASTML_CACHE_DIR") from None


def _has_unexpanded_home(directory: Path) -> bool:
    """Without a home directory, "~" would be created in the working directory."""
    return directory.parts[:1] == ("~",)


def _create_directory(directory: Path) -> None:
    directory.mkdir(mode=_DIRECTORY_MODE, parents=True, exist_ok=True, parent_mode=_DIRECTORY_MODE)


class KernelCache:
    """The cache of one function, with the interface that a Numba dispatcher calls."""

    def __init__(self, function: FunctionType) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._line_number = function.__code__.co_firstlineno  # Local functions and lambdas can share a name.
        # A closure's variables are compiled in as constants, and no source file holds their values.
        self._source_digest = None if function.__closure__ else compute_source_digest(function.__module__)

    @property
    def cache_path(self) -> str:
        """The directory, as the dispatcher's statistics report it."""
        return str(get_cache_directory())

    def load_overload(self, signature: VariantKey, context: BaseContext) -> compiler.CompileResult | None:
        """The compiled variant for `signature`, or None."""
        path = self._get_path(signature, context.codegen())
        if path is None:
            return None
        try:
            content = path.read_bytes()
        except OSError:
            return None
        payload = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != _compute_checksum(path, payload):
            return None
        # Loading needs Numba's runtime but not its compiler, whose start-up takes a third of a second.
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: VariantKey, compiled: compiler.CompileResult) -> None:
        """Store a compiled variant, if the directory is writable."""
        path = self._get_path(signature, compiled.codegen)
        if path is None or compiled.library.has_dynamic_globals:  # Such code holds this process's addresses.
            return
        payload = serialize.dumps(compiled._reduce())
        temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
        with contextlib.suppress(OSError):
            _create_directory(path.parent)
            try:
                temporary_path.touch(_FILE_MODE, exist_ok=False)
                temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, signature: VariantKey, codegen: CPUCodegen) -> Path | None:
        """The file of a variant, or None if it cannot be cached."""
        directory = get_cache_directory()
        # An argument's class selects code by `implements`, from a module that the kernel need not import.
        class_modules = _find_class_modules(getattr(signature, "args", signature))
        digests = [self._source_digest, *map(compute_source_digest, class_modules)]
        if None in digests or _has_unexpanded_home(directory):
            return None
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(config, name, None) for name in _CODE_SETTINGS]
        target = codegen.magic_tuple(), VECTOR_BYTES, REGISTERS
        key = repr((digests, self._line_number, versions, settings, target, str(signature)))
        return directory / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"


def _find_class_modules(argument_types: Iterable[types.Type]) -> Iterator[str]:
    for argument_type in argument_types:
        if isinstance(argument_type, types.BaseNamedTuple):
            yield argument_type.instance_class.__module__
        if isinstance(argument_type, types.BaseTuple):
            yield from _find_class_modules(argument_type)


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()
