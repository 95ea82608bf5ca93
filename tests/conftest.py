"""Hypothesis settings, and fixtures that make every test deterministic and independent."""

import numpy as np
import pytest
from hypothesis import settings

import fastml

# No deadline, because any example may trigger the compilation of a kernel.
settings.register_profile("fastml", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("fastml")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seed_global_generator():
    np.random.seed(0)  # noqa: NPY002  # Models without a `random_state` use the global generator.


@pytest.fixture(autouse=True)
def reset_thread_count():
    yield
    fastml.set_num_threads(None)
