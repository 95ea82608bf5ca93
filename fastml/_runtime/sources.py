"""Digests of source code, which tell the kernel cache when compiled code is stale."""

import hashlib
import re
import sys
from pathlib import Path
from typing import NamedTuple

# Only top-level imports can bind a name that a kernel reads. `ast` would add about 0.1 s to each process's start-up.
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


class _Source(NamedTuple):
    spec: object  # A reloaded module has a new spec.
    digest: bytes
    imported_names: list[str]


_sources: dict[str, _Source] = {}


def compute_source_digest(module_name: str) -> str | None:
    """Hash a loaded module and its transitive imports within fastml and its own package.

    Each file is read on the first call that reaches it, so call this at import, when the file matches the code.
    Returns None if a source is unavailable, as an edit would then go unnoticed.
    """
    packages = {"fastml", module_name.partition(".")[0]}
    digests: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name in digests:
            continue
        source = _read_source(name)
        if source is None:
            return None
        digests[name] = source.digest
        pending += [imported for imported in source.imported_names if imported.partition(".")[0] in packages]
    return hashlib.sha256(b"".join(digests[name] for name in sorted(digests))).hexdigest()


def _read_source(module_name: str) -> _Source | None:
    module = sys.modules.get(module_name)
    path = getattr(module, "__file__", None)
    if module is None or path is None or not path.endswith(".py"):
        return None
    source = _sources.get(module_name)
    if source is None or source.spec is not module.__spec__:
        try:
            content = Path(path).read_bytes()
        except OSError:
            return None
        imported_names = _find_imported_modules(content.decode(errors="replace"))
        source = _Source(module.__spec__, hashlib.sha256(content).digest(), imported_names)
        _sources[module_name] = source
    return source


def _find_imported_modules(text: str) -> list[str]:
    """In ``from package import name``, the name may be a module too."""
    candidates: list[str] = []
    for parent, name_list in _IMPORT.findall(text):
        names = re.findall(r"[\w.]+", name_list)
        candidates += [parent, *(f"{parent}.{name}" for name in names)] if parent else names
    return [name for name in candidates if name in sys.modules]
