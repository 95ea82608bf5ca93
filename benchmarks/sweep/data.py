"""The sweep's arguments. Unlike in the workloads, scores have heavy tails, and classes and groups are skewed."""

import functools
from typing import NamedTuple

import numpy as np

CLASS_COUNT = 7
FEATURE_COUNT = 11
CLASS_NAMES = np.array(["ad", "banner", "click", "download", "email", "feed", "game"])
POSITIVE_NAME = CLASS_NAMES[1]


class InputFormat(NamedTuple):
    """How the data is passed. For a column, the container "Fortran" is a view with a stride of two items."""

    dtype: str = "float64"
    is_weighted: bool = False
    container: str = "C"

    def __str__(self):
        if self.is_weighted:
            return f"{self.dtype}, weighted, {self.container}"
        return f"{self.dtype}, {self.container}"


# The default format, and each format that differs from it in one field.
INPUT_FORMATS = [
    InputFormat(),
    InputFormat(container="Fortran"),
    InputFormat(container="pandas"),
    InputFormat(container="Polars"),
    InputFormat(is_weighted=True),
    InputFormat(dtype="float32"),
    InputFormat(dtype="integer"),
    InputFormat(dtype="string"),
]


def is_text(column):
    return isinstance(column[0], str)


def get_positive_label(y):
    return POSITIVE_NAME if is_text(y) else 1


@functools.cache
def generate_classes(row_count):
    """The true classes, on which the other roles depend, and whether each is the positive class."""
    rng = np.random.default_rng(7)
    classes = np.minimum(rng.geometric(0.35, row_count) - 1, CLASS_COUNT - 1)
    classes[:CLASS_COUNT] = np.arange(CLASS_COUNT)
    return classes, classes == 1


def compute_softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@functools.lru_cache(12)
def generate_values(role, row_count):
    """The values of one argument. "said" roles are predictions, and "levels" is a matrix of discrete features.

    A role's name seeds its generator and is part of the cases' names, so renaming it changes both.
    """
    rng = np.random.default_rng(list(role.encode()))
    classes, is_positive = generate_classes(row_count)
    generators = {
        "binary": lambda: is_positive.astype(int),
        "predicted binary": lambda: (is_positive ^ (rng.random(row_count) < 0.2)).astype(int),
        "class": lambda: classes,
        "predicted class": lambda: np.where(rng.random(row_count) < 0.6, classes, rng.permutation(classes)),
        "group": lambda: (rng.power(0.4, row_count) * (row_count / 13)).astype(int) * 7 + 1000,
        "grade": lambda: classes // 2,
        "score": lambda: rng.standard_t(3, row_count) + is_positive,
        "number": lambda: rng.laplace(size=row_count) + classes,
        "rising": lambda: rng.gamma(0.5, size=row_count).cumsum(),
        "count": lambda: rng.gamma(0.7, size=row_count) + 0.01,
        "other count": lambda: rng.gamma(2, size=row_count) + 0.01,
        "weight": lambda: rng.gamma(2, size=row_count),
        "probability": lambda: rng.beta(1.5 + is_positive, 4),
        "class probabilities": lambda: compute_softmax(
            rng.gumbel(size=(row_count, CLASS_COUNT)) + np.eye(CLASS_COUNT)[classes]
        ),
        "class scores": lambda: rng.gumbel(size=(row_count, CLASS_COUNT)) + np.eye(CLASS_COUNT)[classes],
        "class grades": lambda: rng.binomial(3, 0.3, (row_count, CLASS_COUNT)),
        "features": lambda: (
            rng.standard_t(6, (row_count, FEATURE_COUNT)) + rng.normal(size=(CLASS_COUNT, FEATURE_COUNT))[classes]
        ),
        "levels": lambda: rng.binomial(3, 0.3, (row_count, FEATURE_COUNT)) + is_positive[:, np.newaxis],
    }
    return generators[role]()


def convert_values(role, values, dtype):
    """Convert to `dtype`. Only labels become strings, and weights and probabilities stay floating-point."""
    is_integer = values.dtype.kind == "i"
    if is_integer and dtype == "string" and "grade" not in role:
        return values.astype("U8") if role == "group" else CLASS_NAMES[values]
    if dtype == "integer" and role not in ("weight", "probability", "class probabilities"):
        return (values if is_integer else np.ceil(values * 100)).astype(np.int32)
    return values.astype(np.float32 if dtype == "float32" else np.float64)


def build_argument(role, row_count, input_format):
    import pandas as pd
    import polars as pl

    values = convert_values(role, generate_values(role, row_count), input_format.dtype)
    if input_format.container == "Fortran":
        return np.asfortranarray(values) if values.ndim == 2 else values.repeat(2)[::2]
    if input_format.container == "C":
        return values
    library = pd if input_format.container == "pandas" else pl
    return library.Series(values) if values.ndim == 1 else library.DataFrame(values)


def build_arguments(roles, row_count, input_format):
    """A call's positional arguments, and its keyword arguments: `sample_weight` if `input_format` is weighted."""
    weights = {"sample_weight": build_argument("weight", row_count, input_format)} if input_format.is_weighted else {}
    return [build_argument(role, row_count, input_format) for role in roles], weights


def estimate_bytes(role, row_count, input_format):
    """The bytes that one pass over an argument reads."""
    sample = convert_values(role, generate_values(role, 1000), input_format.dtype)
    stride = 2 if input_format.container == "Fortran" and sample.ndim == 1 else 1
    return sample.nbytes / 1000 * row_count * stride
