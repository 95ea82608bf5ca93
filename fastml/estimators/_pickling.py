"""The version of an estimator's pickled state, and the migrations from earlier ones."""

from typing import Any

from sklearn.base import BaseEstimator

STATE_VERSION = 1
_VERSION_KEY = "_fastml_state_version"


class VersionedEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose pickle references no other fastml class. A pickle without a version key has version 0."""

    def __getstate__(self) -> dict[str, Any]:
        return self._encode_state(dict(super().__getstate__())) | {_VERSION_KEY: STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, 0)
        if version > STATE_VERSION:
            raise ValueError(f"the pickle has state version {version}, and this fastml reads up to {STATE_VERSION}")
        super().__setstate__(self._decode_state(state, version))

    def _encode_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Replace internal objects by plain values and arrays."""
        return state

    def _decode_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert a pickled `state` of the given `version` to the current attributes."""
        return state
