"""What the tests and the docs' examples share."""

import pytest

from fastml.metrics import _registry


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    """A metric that one test registers is gone in the next."""
    monkeypatch.setattr(_registry, "_metrics", dict(_registry._metrics))
