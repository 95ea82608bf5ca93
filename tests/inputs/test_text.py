"""Long string columns, which are dictionary-encoded by hashing."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastml
from fastml._inputs.categories import as_categories
from fastml._inputs.groups import as_row_keys
from fastml.metrics import accuracy_score

# The pool must outlive every buffer that it allocates.
_COUNTING_POOL = pa.proxy_memory_pool(pa.default_memory_pool())
CONTAINERS = {
    "pandas": pd.Series,
    "pandas index": pd.Index,
    "Polars": pl.Series,
    "Polars slice": lambda strings: pl.Series(["left out, and long", *strings, "this too"])[1:-1],
    "Polars categorical": lambda strings: pl.Series(strings, dtype=pl.Categorical),
    "Polars chunks": lambda strings: pl.concat([pl.Series(strings[:99]), pl.Series(strings[99:])], rechunk=False),
    "Arrow slice": lambda strings: pa.array(["left out", *strings, "this too"])[1:-1],
    "Arrow views": lambda strings: pa.array(strings, pa.string_view()),
    "Arrow dictionary": lambda strings: pa.array(["left out", *strings]).dictionary_encode()[1:],
    "Arrow dictionaries": lambda strings: pa.chunked_array(
        [pa.array(chunk).dictionary_encode() for chunk in (strings[:99], strings[99:])]
    ),
    "Arrow from a Polars categorical": lambda strings: pa.chunked_array(pl.Series(strings, dtype=pl.Categorical)),
    "objects": lambda strings: np.array(strings, object),
    "pandas objects": lambda strings: pd.Series(strings, dtype=object),
    "Arrow chunks": lambda strings: pa.chunked_array([strings[:99], strings[99:]]),
}


def generate_strings(rng, max_length, row_count=70_001):
    """Strings of every length up to `max_length` that differ only in their last byte, which may be NUL."""
    prefixes = ["x" * length for length in range(max_length)]
    levels = ["", "é", *(prefix + suffix for prefix in prefixes for suffix in ("a", "b", "\0")), *map(str, range(3000))]
    return [levels[code] for code in rng.integers(0, len(levels), row_count)]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("max_length", [12, 13, 15, 16, 63, 64])
def test_codes_follow_first_appearance_for_any_thread_count(rng, container, max_length):
    strings = generate_strings(rng, max_length)
    for thread_count in 1, 3:
        fastml.set_num_threads(thread_count)
        codes, levels = as_categories(CONTAINERS[container](strings), "y")
        assert levels.tolist() == list(dict.fromkeys(strings))
        assert levels[codes].tolist() == strings


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_null_is_reported(container):
    with pytest.raises(ValueError, match=r"y has a missing value .* at row 6000"):
        as_categories(CONTAINERS[container](["a"] * 6000 + [None, "b"]), "y")


@pytest.mark.parametrize("container", CONTAINERS)
def test_only_empty_strings(container):
    assert as_categories(CONTAINERS[container]([""] * 6000), "y").levels.tolist() == [""]


@pytest.mark.parametrize("container", [*CONTAINERS.values(), list])
def test_an_accumulator_keeps_groups_that_differ_by_a_trailing_nul(container):
    groups = container(["a", "a", "a\0", "a\0"] * 200)
    assert fastml.streaming.Grouped().update([0, 1] * 400, [1, 2, 3, 4] * 200, groups).compute() == 1


def test_a_hash_collision_is_retried(monkeypatch):
    strings = ["a" * 13, "b", "c"] * 400
    original_hash = pl.Series.hash
    hash_functions = [original_hash, lambda column, seed: original_hash(column, seed) * 0]  # The last is used first.
    monkeypatch.setattr(pl.Series, "hash", lambda column, seed: hash_functions.pop()(column, seed))
    codes, levels = as_categories(pl.Series(strings), "y")
    assert levels[codes].tolist() == strings
    assert not hash_functions


@pytest.mark.parametrize("dtype", ["S1", "S7", "S32", "S33", "S64", "U1", "U3", "U8", "U9", "U17", "U40"])
def test_fixed_widths(rng, dtype):
    letters = rng.choice([97, 98], (2, 3001, int(dtype[1:])), p=[0.97, 0.03])
    first, second = letters.astype("u1" if dtype[0] == "S" else "u4").view(dtype)[..., 0]
    assert accuracy_score(first, second, normalize=False) == (first == second).sum()
    codes, levels = as_categories(first, "y")
    assert (levels[codes] == first).all()
    assert len(levels) == len(set(first))


def test_lists_are_not_labels():
    column = pa.array([[1], [2]] * 400)
    for labels in column, pd.Series(column, dtype=pd.ArrowDtype(column.type)):
        with pytest.raises(ValueError, match="y must hold booleans, numbers or strings"):
            as_categories(labels, "y")


@pytest.mark.parametrize("dtype", ["S3", "U2", "U8", "U19"])
def test_strided_text_is_compared_correctly(rng, dtype):
    records = np.zeros(1001, [("id", "u1"), ("true", dtype), ("predicted", dtype)])
    records["true"], records["predicted"] = rng.choice(["a", "ab", "b" * 18 + "x", "b" * 18 + "y"], (2, 1001))
    true = records["true"]
    predicted = records["predicted"]
    for other in predicted, predicted.copy(), predicted[::-1], np.broadcast_to(predicted[:1], predicted.shape):
        assert accuracy_score(true, other) == accuracy_score(other, true) == np.mean(true == other)


@pytest.mark.parametrize("dtype", ["S2", "S31", "S32", "S33", "U2", "U8", "U9", ">U17"])
@pytest.mark.parametrize("row_count", [513, 2**17 + 1])
@pytest.mark.parametrize("third_level_row", [None, 17, -2])
def test_two_strings_and_a_third_that_the_sample_misses(rng, dtype, row_count, third_level_row):
    prefix = "x" * (int(dtype.lstrip(">SU")) - 1)
    strings = np.array([prefix + "b", prefix], dtype)[rng.integers(0, 2, 2 * row_count)]
    for column in strings[:row_count], strings[::2], strings[::-2]:
        if third_level_row is not None:
            column[third_level_row] = prefix + "c"
        codes, levels = as_categories(column, "y")
        assert levels.tolist() == list(dict.fromkeys(column.tolist()))
        assert (levels[codes] == column).all()
        assert levels.dtype.isnative


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("special_key", ["", "x" * 15, "x" * 16, "x" * 63, "x" * 64, "é", "1\0", "\x001"])
def test_the_keys_that_an_accumulator_keeps(container, special_key):
    strings = [*map(str, range(40_000)), special_key]
    assert as_row_keys(CONTAINERS[container](strings)).tolist() == strings


@pytest.mark.parametrize("container", [*CONTAINERS.values(), list])
def test_one_long_key_does_not_widen_every_row(container):
    assert as_row_keys(container(["a"] * 2000 + ["x" * 10_000])).itemsize == 8


@pytest.mark.parametrize("container", CONTAINERS)
def test_an_accumulator_reports_a_null_key(container):
    with pytest.raises(ValueError, match=r"groups has a missing value .* at row 6000"):
        as_row_keys(CONTAINERS[container](["a"] * 6000 + [None, "b"]))


def test_a_dictionary_may_repeat_a_string_or_hold_a_null():
    indices = pa.array([0, 1, 2] * 2000, pa.int8())
    for dictionary in ["a", "b", "a"], ["a", "b", "a", None]:
        codes, levels = as_categories(pa.DictionaryArray.from_arrays(indices, dictionary), "y")
        assert levels.tolist() == ["a", "b"]
        assert codes.tolist() == [0, 1, 0] * 2000
    with pytest.raises(ValueError, match=r"y has a missing value .* at row 2"):
        as_categories(pa.DictionaryArray.from_arrays(indices, ["a", "b", None]), "y")


def test_combined_dictionaries_may_exceed_the_index_type():
    indices = np.arange(3000) % 100
    dictionaries = np.arange(200).astype(str).reshape(2, 100)
    chunks = [pa.DictionaryArray.from_arrays(indices.astype(np.int8), dictionary) for dictionary in dictionaries]
    codes, levels = as_categories(pa.chunked_array(chunks), "y")
    assert levels[codes].tolist() == dictionaries[:, indices].ravel().tolist()


def test_equal_objects_at_different_addresses_are_one_label(rng):
    objects = np.array(["yes", "no", "".join("yes")], object)[rng.integers(0, 3, 20_000)][::2]
    codes, levels = as_categories(objects, "y")
    assert levels.tolist() == list(dict.fromkeys(objects))
    assert (levels[codes] == objects).all()


def test_a_large_common_dictionary_is_not_copied_per_chunk():
    encoded = pa.array(np.arange(50_000).astype(str)).dictionary_encode()
    column = pa.chunked_array([encoded[start : start + 100] for start in range(0, 50_000, 100)])
    default_pool = pa.default_memory_pool()
    pa.set_memory_pool(_COUNTING_POOL)
    try:
        assert len(as_categories(column, "y").levels) == 50_000
    finally:
        pa.set_memory_pool(default_pool)
    assert 0 < _COUNTING_POOL.max_memory() < 20e6
