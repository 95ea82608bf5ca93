"""What each release stored still loads, gives that release's results, and continues to train."""

import json
import pickle
import pickletools
import pkgutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from fastml._moved_names import MOVED_NAMES
from tests.compatibility import cases

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
SPARSE_STREAM = "classifier_stream_sparse"
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda directory: directory.name)


def load_pickle(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def assert_has_released_result(release, name, stored, suffix=""):
    with np.load(release / "results.npz") as results:
        expected = results[name + suffix]
    tolerance = 1e-6 if expected.dtype == np.float32 else 1e-9
    assert_allclose(cases.compute_result(name, stored), expected, rtol=tolerance, atol=1e-12)


@pytest.mark.parametrize("name", cases.CASES)
def test_pickle_gives_the_released_result(release, name):
    stored = load_pickle(release, name)
    assert_has_released_result(release, name, stored)
    assert_has_released_result(release, name, pickle.loads(pickle.dumps(stored)))


@pytest.mark.parametrize("name", sorted((cases.STREAMED | cases.ACCUMULATORS).keys() - {SPARSE_STREAM}))
def test_stream_continues_as_in_the_release(release, name):
    continued = cases.train_on_batch(name, pickle.loads(pickle.dumps(load_pickle(release, name))), cases.SECOND_BATCH)
    assert_has_released_result(release, name, continued, " continued")


def test_sparse_stream_continues_to_improve(release):
    """Its steps are now about the features' means, so its results differ from the release's."""
    columns = cases.CASES[SPARSE_STREAM][1]
    model = load_pickle(release, SPARSE_STREAM)
    released_score = model.score(*columns)
    assert cases.train_on_batch(SPARSE_STREAM, model, cases.SECOND_BATCH).score(*columns) > max(released_score, 0.6)


@pytest.mark.parametrize("name", cases.FITTED)
def test_fitted_estimator_resumes_and_refits(release, name):
    model = load_pickle(release, name)
    columns = cases.FITTED[name][1]
    released_score = model.score(*columns)
    lowest_score = released_score - 0.02 * abs(released_score)
    assert clone(model).fit(*columns).score(*columns) > lowest_score
    if "warm_start" in model.get_params():
        model.set_params(warm_start=True).fit(*columns)
    else:
        model.partial_fit(*columns)
    assert model.score(*columns) > lowest_score


@pytest.mark.parametrize("name", cases.FITTED | cases.STREAMED)
def test_new_pickle_names_only_the_estimator_and_has_a_version(release, name):
    model = load_pickle(release, name)
    texts = [argument for _, argument, _ in pickletools.genops(pickle.dumps(model)) if isinstance(argument, str)]
    assert [text for text in texts if text.startswith("fastml.")] == [type(model).__module__]
    with pytest.raises(ValueError, match="state version 99"):
        clone(model).__setstate__(model.__getstate__() | {"_fastml_state_version": 99})


def test_every_moved_name_resolves(release):
    for old_name, new_name in MOVED_NAMES.items():
        module, _, attribute = old_name.rpartition(".")
        assert pickle.loads(f"c{module}\n{attribute}\n.".encode()) is pkgutil.resolve_name(new_name)


def test_json_report_keeps_its_keys_types_and_values(release):
    expected = json.loads((release / "report.json").read_text(encoding="utf-8"))
    actual = json.loads(cases.build_report(interval="normal").to_json())
    for key in expected.keys() - {"results", "notes"}:
        assert actual[key] == expected[key]
    assert {type(note) for note in actual["notes"]} == {str}
    for actual_row, expected_row in zip(actual["results"], expected["results"], strict=True):
        assert actual_row["note"] is None or isinstance(actual_row["note"], str)
        for key in expected_row.keys() - {"note"}:
            value = expected_row[key]
            assert type(actual_row[key]) is type(value)
            assert actual_row[key] == (pytest.approx(value, rel=1e-7) if isinstance(value, float) else value)
