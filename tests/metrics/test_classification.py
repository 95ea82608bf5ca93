import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from sklearn import metrics as sklearn_metrics

import fastml
from fastml import metrics


def generate_problem(rng, label_type, row_count):
    """Return true labels, predicted labels, and a value for the `labels` argument."""
    if label_type == "multilabel":
        true, predicted = (rng.random((2, row_count, 5)) < [0.5, 0.2, 0.1, 0.9, 0]).astype(int)
        return true, predicted, [3, 0, 4]
    classes = {
        "binary": np.array([0, 1]),
        "signs": np.array([-1.0, 1.0]),
        "strings": np.array(["dog", "cat", "a rather long name", "emu"]),
        "far apart": np.array([10**12, -5, 7]),
        "many": np.arange(1500) * 3,
    }[label_type]
    true = rng.choice(classes, row_count)
    predicted = np.where(rng.random(row_count) < 0.5, true, rng.choice(classes[1:], row_count))
    label_subset = [true[0], "absent" if label_type == "strings" else 98]
    if classes[1] != true[0]:
        label_subset.append(classes[1])
    return true, predicted, label_subset


def call_both_libraries(name, *arguments, **options):
    """Return the results of fastml and of scikit-learn."""
    with warnings.catch_warnings(action="ignore"):
        return [getattr(package, name)(*arguments, **options) for package in (metrics, sklearn_metrics)]


LABEL_TYPES = ["binary", "signs", "strings", "far apart", "many", "multilabel"]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("row_count", [3, 40, 3000])
@pytest.mark.parametrize("label_type", LABEL_TYPES)
def test_scores_agree_with_scikit_learn(rng, label_type, row_count, is_weighted):
    true, predicted, label_subset = generate_problem(rng, label_type, row_count)
    data = {"y_true": true, "y_pred": predicted, "sample_weight": rng.random(row_count) if is_weighted else None}
    extra_averages = {"binary": ["binary"], "signs": ["binary"], "multilabel": ["samples"]}.get(label_type, [])
    cases = [(None, "warn", 1), (label_subset, 1, 0.5), (label_subset, np.nan, np.inf), (None, np.nan, 0)]
    for average in None, "micro", "macro", "weighted", *extra_averages:
        for labels, zero_division, beta in cases:
            options = {"labels": None if average == "binary" else labels, "zero_division": zero_division}
            actual, expected = call_both_libraries(
                "precision_recall_fscore_support", **data, **options, average=average, beta=beta
            )
            field_count = 4 if average is None else 3  # With an average, the support is None.
            assert_allclose(actual[:field_count], expected[:field_count], rtol=1e-12)
        for name in "precision_score", "recall_score", "f1_score":
            assert_allclose(*call_both_libraries(name, **data, average=average), rtol=1e-12, strict=True)
        assert_allclose(*call_both_libraries("fbeta_score", **data, average=average, beta=2), rtol=1e-12)
    for name in "accuracy_score", "zero_one_loss":
        for normalize in True, False:
            assert_allclose(*call_both_libraries(name, **data, normalize=normalize), atol=1e-11)


@pytest.mark.parametrize("weight_dtype", [None, "i8", "f8"])
@pytest.mark.parametrize("label_type", LABEL_TYPES[:-1])
def test_the_matrix_agrees_with_scikit_learn(rng, label_type, weight_dtype):
    for row_count in 4, 140_000:
        true, predicted, label_subset = generate_problem(rng, label_type, row_count)
        sample_weight = None if weight_dtype is None else rng.integers(1, 4, row_count).astype(weight_dtype)
        cases = [(None, None), (label_subset, None), (label_subset, "true"), (None, "pred"), (None, "all")]
        for labels, normalize in cases:
            options = {"labels": labels, "normalize": normalize, "sample_weight": sample_weight}
            assert_allclose(
                *call_both_libraries("confusion_matrix", true, predicted, **options), rtol=1e-14, strict=True
            )


@pytest.mark.parametrize("label_type", LABEL_TYPES)
def test_the_report_agrees_with_scikit_learn(rng, label_type):
    true, predicted, label_subset = generate_problem(rng, label_type, 61)
    for options in {}, {"labels": label_subset, "digits": 4, "target_names": list("xyz")[: len(label_subset)]}:
        actual, expected = call_both_libraries("classification_report", true, predicted, **options)
        assert actual == expected
        actual, expected = call_both_libraries("classification_report", true, predicted, **options, output_dict=True)
        assert list(actual.items()) == [(name, approx(line)) for name, line in expected.items()]


def test_multilabel_rows_in_many_blocks(rng):
    true, predicted = rng.random((2, 60_000, 90)) < 0.02
    for average in "samples", "macro":
        assert_allclose(*call_both_libraries("f1_score", true, predicted, average=average), rtol=1e-12)
    invalid = true.astype("u1")
    invalid[59_000, 3] = 2
    with pytest.raises(ValueError, match=r"y_pred has .* 2, at row 59000, column 3"):
        metrics.accuracy_score(true, invalid)


def test_a_hand_computed_binary_example():
    true = np.arange(100) < 20
    predicted = np.arange(100) < 50
    precision, recall, _, _ = metrics.precision_recall_fscore_support(true, predicted, average="binary")
    assert precision == 0.4
    assert recall == 1
    assert metrics.accuracy_score(true, predicted) == 0.7
    assert_array_equal(metrics.confusion_matrix(true, predicted), [[50, 30], [0, 20]])


def test_zero_division_applies_only_where_the_denominator_is_zero():
    assert metrics.f1_score([1, 0], [0, 0], zero_division=1) == 0
    assert metrics.f1_score([0, 0], [0, 0], zero_division=1) == 1
    with pytest.warns(fastml.UndefinedMetricWarning, match="precision is undefined"):
        assert metrics.precision_score([1, 0], [0, 0]) == 0
    precision, *_ = metrics.precision_recall_fscore_support([1, 0], [0, 0], average="binary", warn_for=())
    assert precision == 0


def test_a_class_with_no_weight_is_absent():
    assert metrics.f1_score([0, 1, 2], [0, 1, 3], sample_weight=[1, 1, 0]) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.f1_score([0, 1, 2], [0, 1, 1]), "multiclass, so average"),
        (lambda: metrics.f1_score(["a", "b"], ["a", "b"]), "pos_label=1 is not one of"),
        (lambda: metrics.f1_score([0, 1], [0, 1], average="samples"), "needs multilabel"),
        (lambda: metrics.f1_score([0, 1], [0, 1], zero_division=2), "zero_division must be"),
        (lambda: metrics.fbeta_score([0, 1], [0, 1], beta=-1), "beta must be"),
        (lambda: metrics.f1_score([[0, 1]], [[0, 1]], labels=[2], average=None), "must be columns"),
        (lambda: metrics.accuracy_score([0, 1], [0.2, 0.9]), "y_pred has a value that is not a class label, 0.2,"),
        (lambda: metrics.accuracy_score([0, 1], ["0", "1"]), "different types"),
        (lambda: metrics.accuracy_score([[0, 1], [1, 0]], [0, 1]), "shape"),
        (lambda: metrics.confusion_matrix([0, 1], [0, 1], labels=[5]), "none of the labels"),
        (lambda: metrics.confusion_matrix([0, 1], [0, 1], labels=[1, 1]), "distinct"),
        (lambda: metrics.confusion_matrix(np.arange(20_000), np.arange(20_000)), "over the limit"),
        (lambda: metrics.classification_report([0, 1], [0, 1], target_names=["a"]), "target_names has 1"),
        (lambda: metrics.classification_report(["accuracy", "b"], ["accuracy", "b"], output_dict=True), "same name"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("row_count", [7, 256, 257, 2049, 300_001])
@pytest.mark.parametrize("last_label", [31, 32, 127, -1])
def test_a_last_label_inside_or_outside_the_small_label_range(rng, dtype, row_count, last_label):
    y_true, y_pred = rng.choice([0, 2, 30], (2, row_count)).astype(dtype)
    weights = rng.integers(0, 3, row_count)
    if last_label < 0 and "u" in dtype:
        last_label = 255
    y_true[-1] = last_label
    y_pred[-2] = last_label
    weights[-2:] = 1
    labels = np.unique([y_true[weights > 0], y_pred[weights > 0]])
    expected = [[weights[(y_true == true) & (y_pred == predicted)].sum() for predicted in labels] for true in labels]
    assert metrics.confusion_matrix(y_true, y_pred, sample_weight=weights).tolist() == expected
    assert metrics.confusion_matrix(y_true.repeat(weights), y_pred.repeat(weights)).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("invalid_weight", [-1e-30, np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 255, 256, 2**18 + 2])
def test_the_counting_pass_detects_an_invalid_weight(dtype, invalid_weight, row):
    y = np.arange(2**18 + 3) % 3
    weights = np.ones(y.size, dtype)
    weights[row] = invalid_weight
    with pytest.raises(ValueError, match=f"sample_weight has .* at row {row}$"):
        metrics.confusion_matrix(y, y, sample_weight=weights)
