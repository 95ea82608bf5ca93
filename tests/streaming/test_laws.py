"""The properties of every accumulator: any split, merge order and round trip equals one call on all the rows."""

import json
import pickle
from collections.abc import Callable
from dataclasses import astuple, is_dataclass
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastml import information, metrics, streaming

SAVED_DIRECTORY = Path(__file__).with_name("saved")
ROWS = np.arange(60)
LABELS = (ROWS * 7 % 5 < 2) & (ROWS > 9)
SCORES = (ROWS * 13 % 17 + 1) / 19
WEIGHTS = ROWS % 3 / 2
TEXT_LABELS = np.array(["a", "b", "late"], object)[ROWS // 25]
USERS = np.char.add("user ", (ROWS % 7).astype(str))
CLASSES = ROWS // 20
SCORE_MATRIX = np.c_[SCORES / 2, SCORES / 2, 1 - SCORES]
BIN_OPTIONS = {"bins": [None, 4], "range": [None, (0, 0.9)]}
CLASS_LOSS_NAMES = ["log_loss", "normalized_entropy", "hinge_loss", "brier_score_loss"]


class Case(NamedTuple):
    """An accumulator, its input columns, and the function whose result it must equal."""

    create_accumulator: Callable
    columns: tuple
    compute_expected: Callable
    compute_options: frozendict = frozendict()


def compute_expected_bounds(*columns, sample_weight):
    return metrics.roc_auc_score(*columns, sample_weight=sample_weight) + np.array([0, -1e-9, 1e-9])


# The keys are also the names of the files in `SAVED_DIRECTORY`.
CASES = {
    "auc": Case(streaming.Ranking, (LABELS, SCORES), metrics.roc_auc_score),
    "curve": Case(
        partial(streaming.Ranking, "b"),
        (TEXT_LABELS.clip("a", "b"), SCORES),
        partial(metrics.precision_recall_curve, pos_label="b"),
        frozendict(metric="precision_recall_curve"),
    ),
    "bounded": Case(streaming.BoundedAuc, (LABELS, SCORES), compute_expected_bounds),
    "matrix": Case(streaming.Confusion, (TEXT_LABELS, TEXT_LABELS[::-1]), metrics.confusion_matrix),
    "f1": Case(
        streaming.Confusion,
        (CLASSES, ROWS % 3),
        partial(metrics.f1_score, average="macro"),
        frozendict(metric="f1", average="macro"),
    ),
    "information": Case(
        partial(streaming.Information, **BIN_OPTIONS),
        (TEXT_LABELS, SCORES),
        partial(information.mutual_information, **BIN_OPTIONS),
        frozendict(metric="mutual_information"),
    ),
    "calibration": Case(
        streaming.Calibration, (LABELS, SCORES), partial(metrics.expected_calibration_error, strategy="uniform")
    ),
    "grouped": Case(streaming.Grouped, (LABELS, SCORES, USERS), metrics.group_auc_score),
    "classes": Case(streaming.Loss, (CLASSES, SCORE_MATRIX), metrics.log_loss),
    "outputs": Case(
        partial(streaming.Loss, "root_mean_squared_error"),
        (SCORE_MATRIX, SCORE_MATRIX**2),
        metrics.root_mean_squared_error,
    ),
    "huber": Case(
        partial(streaming.Loss, metrics.huber_loss, delta=0.2), (LABELS, SCORES), partial(metrics.huber_loss, delta=0.2)
    ),
} | {
    name: Case(partial(streaming.Loss, name), (2 * LABELS - 1, SCORES), getattr(metrics, name))
    for name in CLASS_LOSS_NAMES
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))


def accumulate_rows(case, rows=ROWS):
    batch = [column[rows] for column in case.columns]
    return case.create_accumulator().update(*batch, sample_weight=WEIGHTS[rows])


def flatten_result(result):
    if is_dataclass(result):
        result = astuple(result)
    return np.hstack([np.ravel(field) for field in result]) if isinstance(result, tuple) else result


def assert_matches_function(case, accumulator):
    actual = accumulator.compute(**case.compute_options)
    expected = case.compute_expected(*case.columns, sample_weight=WEIGHTS)
    assert_allclose(flatten_result(actual), flatten_result(expected), rtol=1e-11)


@every_case
@given(split_indices=st.lists(st.integers(0, 60), max_size=5), random=st.randoms(use_true_random=False))
def test_any_split_and_merge_order_equals_one_call(case, split_indices, random):
    accumulators = [accumulate_rows(case, rows) for rows in np.split(ROWS, sorted(split_indices))]
    accumulators.append(case.create_accumulator())
    random.shuffle(accumulators)
    assert_matches_function(case, reduce(streaming.Accumulator.merge, accumulators))


@every_case
def test_saving_and_pickling_round_trip(case, tmp_path):
    for original in accumulate_rows(case, ROWS[:30]), case.create_accumulator():
        original.save(tmp_path / "state")
        remaining_rows = ROWS[30:] if original._get_state() else ROWS
        for copy in streaming.load(tmp_path / "state"), pickle.loads(pickle.dumps(original)):
            assert_matches_function(case, copy.merge(accumulate_rows(case, remaining_rows)))


@pytest.mark.parametrize("case_name", CASES)
def test_files_of_every_format_version_still_load(case_name):
    (path,) = SAVED_DIRECTORY.glob(f"v*/{case_name}.npz")
    assert_matches_function(CASES[case_name], streaming.load(path))


@every_case
def test_a_rejected_batch_and_a_reused_buffer_change_nothing(case):
    buffers = [column.copy() for column in case.columns]
    weights = WEIGHTS.copy()
    accumulator = case.create_accumulator().update(*buffers, sample_weight=weights)
    for buffer in *buffers, weights:
        buffer[:] = buffer[0]
    for invalid_weights in -WEIGHTS, WEIGHTS[1:]:
        with pytest.raises(ValueError, match="sample_weight"):
            accumulator.update(*case.columns, sample_weight=invalid_weights)
    assert_matches_function(case, accumulator)
    with pytest.raises(ValueError, match="no rows yet"):
        case.create_accumulator().compute()


def test_batches_and_accumulators_that_do_not_match():
    for call, message in [
        (lambda: streaming.Confusion().update([1], [1]).update(["a"], ["a"]), "different types"),
        (lambda: streaming.Grouped().update([1], [1], [1]).update([1], [1], ["a"]), "different types"),
        (lambda: streaming.Ranking().update([1], [2**60 + 1]).update([0], [0.5]), "too large"),
        (lambda: streaming.Loss().update([0], [[1, 0]]).update(["a"], [0.5]), "pass labels"),
        (lambda: streaming.Calibration(5).merge(streaming.Calibration(6)), "cannot merge"),
        (lambda: streaming.Information(bins=4), "needs range"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_damaged_and_newer_files(tmp_path):
    path = tmp_path / "state.npz"
    accumulate_rows(CASES["auc"]).save(path)
    contents = path.read_bytes()
    for size in 0, 10, len(contents) // 2, len(contents) - 1:
        path.write_bytes(contents[:size])
        with pytest.raises(ValueError, match="truncated"):
            streaming.load(path)
    np.savez(path, header=np.frombuffer(json.dumps({"version": 2}).encode(), "u1"))
    with pytest.raises(ValueError, match="format version 2"):
        streaming.load(path)
    np.savez(path, header=np.array([print], object))
    with pytest.raises(ValueError, match="cannot load"):
        streaming.load(path)


def test_the_exact_state_grows_with_the_distinct_scores(rng):
    y = rng.random(2_000_000) < 0.1
    scores = rng.integers(0, 500, y.size) + 50 * y
    ranking = streaming.Ranking()
    for rows in np.split(np.arange(y.size), 40):
        dtype = "i8" if rows[0] == 0 else "f4"
        ranking.update(y[rows], scores[rows].astype(dtype))
    assert ranking._columns.row_count < 400_000
    assert len(pickle.dumps(ranking)) < 25_000
    assert ranking.compute() == pytest.approx(metrics.roc_auc_score(y, scores), rel=1e-13)


@pytest.mark.parametrize(
    "transform", [lambda z: z, lambda z: 1 / (1 + np.exp(9 - z)), lambda z: 1e6 + z, lambda z: np.maximum(z, 0)]
)
@pytest.mark.parametrize("positive_rate", [1e-4, 0.4])
def test_the_fixed_size_state_bounds_the_auc(rng, transform, positive_rate):
    y = rng.random(1_000_000) < positive_rate
    scores = transform(rng.normal(size=y.size) + y)
    bounded = streaming.BoundedAuc()
    for rows in np.split(np.argsort(scores), 4):
        bounded.update(y[rows], scores[rows])
    bounds = bounded.compute()
    exact = metrics.roc_auc_score(y, scores)
    assert exact - 1e-4 < bounds.low <= exact <= bounds.high < exact + 1e-4
    assert len(pickle.dumps(bounded)) < 1.2e6


def test_the_bounds_allow_for_the_rounding_of_weights():
    row_count = 60_000
    y = np.r_[1, 0, np.ones(row_count, int)]
    scores = np.r_[3e5, 2e5, np.arange(row_count)]
    weights = np.r_[1e5, 1, np.full(row_count, 0.1)]
    bounds = streaming.BoundedAuc().update(y, scores, weights).compute()
    assert bounds.low <= 100 / 106 <= bounds.high


def test_a_user_function_cannot_modify_the_counts():
    accumulator = streaming.Information().update([0, 1])
    accumulator.compute(lambda histogram: histogram.values.fill(0))
    assert accumulator.compute().total == 2


@pytest.mark.parametrize("name", CLASS_LOSS_NAMES)
@pytest.mark.parametrize("negative_label", [0, -1])
def test_a_loss_infers_its_labels_from_the_rows_with_weight(rng, name, negative_label):
    y = rng.choice([negative_label, 1], 200)
    y_proba = rng.random(200)
    weights = rng.random(200)
    y[0] = -1 - negative_label  # The other possible negative label, in a row of weight 0.
    weights[0] = 0
    for positives_stop in 1, 100:
        y[1:positives_stop] = 1
        expected = getattr(metrics, name)(y[1:], y_proba[1:], sample_weight=weights[1:])
        assert_allclose(streaming.Loss(name).update(y, y_proba, weights).compute(), expected, rtol=1e-12)
    y[1] = negative_label
    y[-1] = 2
    with pytest.raises(ValueError, match=r"two classes|not in labels"):
        streaming.Loss(name).update(y, y_proba, weights)


def test_a_perfect_auc_stays_within_its_bounds(rng):
    for _ in range(30):
        y = rng.random(500) < 0.3
        bounds = streaming.BoundedAuc().update(y, y + rng.random(500), rng.random(500)).compute()
        assert bounds.low <= bounds.value <= bounds.high == 1


def test_a_result_does_not_alias_the_state():
    confusion = streaming.Confusion().update([0, 1], [0, 1])
    confusion.compute()[:] = 7
    assert confusion.compute().tolist() == [[1, 0], [0, 1]]
    accumulator = streaming.Information(bins=[None, 2], range=[None, (0, 1)]).update([3, 4], [0.1, 0.9])
    histogram = accumulator.compute()
    histogram.labels[0][:] = 0
    histogram.edges[1][:] = 0
    histogram.values[:] = 0
    assert accumulator.compute() == information.histogram([3, 4], [0.1, 0.9], bins=[None, 2], range=[None, (0, 1)])


def test_buffered_small_batches_equal_one_update(rng):
    y = rng.random(90_000) < 0.3
    scores = rng.normal(size=90_000).astype(np.float32)
    bounded = streaming.BoundedAuc()
    reused_buffer = np.empty(900, np.float32)
    for batch_index, rows in enumerate(np.split(np.arange(y.size), 100)):
        reused_buffer[:] = scores[rows]
        batch_scores = reused_buffer.astype(float) if batch_index % 45 == 0 else reused_buffer
        weights = np.ones(900) if batch_index == 7 else None
        bounded.update(y[rows], batch_scores, weights)
    expected = streaming.BoundedAuc().update(y, scores).compute()
    assert pickle.loads(pickle.dumps(bounded)).compute() == bounded.compute() == expected


@pytest.mark.parametrize("dtype", [int, str, object])
def test_many_labels_in_many_batches(rng, dtype):
    first, second = rng.integers(0, 3000, (2, 30_000))
    if dtype is not int:
        second = second.astype(str).astype(dtype)
    accumulator = streaming.Information()
    for batch in zip(first.reshape(50, -1), second.reshape(50, -1), strict=True):
        accumulator.update(*batch)
    assert accumulator.compute() == information.histogram(first, second)


def test_input_that_compute_would_fail_on_is_rejected_early():
    grouped = streaming.Grouped().update([0, 1], [0.1, 0.2], np.array([b"a", b"a"]))
    with pytest.raises(ValueError, match="groups of different batches have different types"):
        grouped.update([0, 1], [0.1, 0.2], [1, 1])
    assert grouped.compute() == 1
    with pytest.raises(ValueError, match="y_pred belongs to each batch"):
        streaming.Loss("log_loss", y_pred=[0.5])


def test_a_loss_rejects_only_weights_that_overflow_or_underflow_its_total():
    loss = streaming.Loss("mean_absolute_error")
    with pytest.raises(ValueError, match="puts the total loss out of range"):
        loss.update([0], [1e200], [1e200])
    with pytest.raises(ValueError, match="leaves the total loss few digits"):
        loss.update([0], [0.3], [1e-322]).compute()
    assert loss.update([0], [2], [1e200]).compute() == 2
