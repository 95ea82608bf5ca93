"""The base class of the accumulators: merging, pickling and the file format.

A file is a NumPy ``.npz`` archive. Its array "header" holds UTF-8 JSON, with the format's version, the accumulator's
class name and settings, and any arrays of Python objects. The other arrays are the state. It contains no code.
"""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._files import open_atomically
from fastml._runtime.arrays import Array

FORMAT_VERSION = 1
# Arrays by name. The names of an accumulator's state are the keys in its saved files, so they must not change.
type State = dict[str, Array]
_SETTINGS_ENCODER = json.JSONEncoder(default=lambda value: np.asarray(value).tolist())
# The types that a JSON round trip preserves.
_JSON_SCALAR_TYPES = {str, int, float, bool, type(None)}


class Accumulator:
    """A summary of all the batches so far. It copies the data that it stores, and a rejected batch changes nothing.

    An accumulator is not thread-safe. Use one for each thread, and merge them.
    """

    _classes_by_name: ClassVar[dict[str, type[Accumulator]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("fastml."):
            cls._classes_by_name[cls.__name__] = cls

    def __init__(self, **settings: Any) -> None:
        # Settings are stored as JSON would return them, so that they compare equal after `save` and `load`.
        are_json_scalars = _JSON_SCALAR_TYPES.issuperset(map(type, settings.values()))
        self._settings = settings if are_json_scalars else json.loads(_SETTINGS_ENCODER.encode(settings))

    def _get_state(self) -> State:
        """The state, which is empty before the first batch. Its arrays may be views."""
        raise NotImplementedError

    def _merge_state(self, state: State) -> None:
        """Add a state, without retaining or modifying its arrays. If this raises, the accumulator is unchanged."""
        raise NotImplementedError

    def merge(self, other: Self) -> Self:
        """Add the rows of another accumulator of the same class and settings. `other` is not modified."""
        if type(other) is not type(self) or other._settings != self._settings:
            raise ValueError(f"cannot merge {other!r} into {self!r}")
        state = other._get_state()
        if state:
            self._merge_state(state)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `load` reads in this and every later version. It replaces `path` atomically."""
        header, arrays = self._serialize()
        try:
            header_json = json.dumps(header)
        except TypeError as error:
            raise ValueError(f"only labels that are numbers, text or NumPy's dates can be saved: {error}") from None
        with open_atomically(path) as file:
            np.savez(file, header=np.frombuffer(header_json.encode(), np.uint8), **arrays)

    def _serialize(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments of `restore`: the header, and the arrays whose dtype is not `object`."""
        state = self._get_state()
        object_arrays = {name: array.tolist() for name, array in state.items() if array.dtype == object}
        header = {
            "version": FORMAT_VERSION,
            "kind": type(self).__name__,
            "settings": self._settings,
            "objects": object_arrays,
        }
        return header, {name: array for name, array in state.items() if name not in object_arrays}

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, self._serialize()

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        return f"{type(self).__name__}({arguments})"


def restore(header: dict[str, Any], arrays: State) -> Accumulator:
    """Rebuild an accumulator from a file or a pickle. Pickles refer to this function, so it must not move."""
    if header["version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {header['version']}, and this fastml reads up to {FORMAT_VERSION}; upgrade"
        )
    accumulator_class = Accumulator._classes_by_name[header["kind"]]
    accumulator = accumulator_class(**header["settings"])
    object_arrays = {name: np.array(items, object) for name, items in header["objects"].items()}
    state = arrays | object_arrays
    if state:
        accumulator._merge_state(state)
    return accumulator


def load(path: str | os.PathLike[str]) -> Any:
    """Read an accumulator that `save` wrote. It runs no code from the file."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = json.loads(arrays.pop("header").tobytes())
            return restore(header, arrays)
        except (zipfile.BadZipFile, EOFError, LookupError, TypeError, AttributeError, OSError) as error:
            raise ValueError(
                f"cannot load {path}: it is truncated, damaged or not a saved accumulator ({error})"
            ) from None
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from None


def check_has_rows(has_rows: bool) -> None:
    """Raise for an accumulator that is still empty."""
    if not has_rows:
        raise ValueError("the accumulator has no rows yet")


def is_empty_batch(column: object, sample_weight: ArrayLike | None) -> bool:
    """Whether a batch has no rows, or only weights of 0. The functions reject such input, but accumulators skip it.

    For malformed arguments it returns False, so that the caller's validation reports them.
    """
    if not hasattr(column, "__len__"):
        return False
    row_count = len(column)
    if sample_weight is None:
        return row_count == 0
    if np.shape(sample_weight) != (row_count,):
        return False
    if row_count == 0:
        return True
    weights = np.asarray(sample_weight)
    # The first weight is usually nonzero, which saves a pass over the others.
    return bool((weights[:1] == 0).all() and (weights == 0).all())
