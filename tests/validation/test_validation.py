from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from fastml import metrics
from fastml.estimators import SGDClassifier, SGDRegressor
from fastml.validation import augment, cross_validate, learning_curve


class IdentityModel:
    def fit(self, X, y):
        self.rows = set(X[:, 0])

    def predict(self, X):
        return X[:, 0]


def list_validation_rows(y, **options):
    """The row indices of each validation fold, which is the smaller side of its split."""
    scored_rows = []

    def record_rows(_, rows):
        scored_rows.append(rows)
        return 0

    X = np.arange(len(y))[:, np.newaxis]
    cross_validate(IdentityModel(), X, y, scoring={"rows": record_rows}, **options)
    return sorted((rows for rows in scored_rows if 2 * rows.size < len(y)), key=min)


def test_every_splitting_strategy(rng):
    y = np.arange(200) < 40
    groups = rng.zipf(1.5, 200) % 30 + 30 * rng.integers(0, 2, 200)
    for options, count in ({}, 5), ({"stratify": True}, 5), ({"groups": groups.astype(str)}, 5), ({"cv": "loo"}, 200):
        folds = list_validation_rows(y, **options)
        assert len(folds) == count
        assert sorted(np.concatenate(folds)) == list(range(200))
    assert [y[rows].sum() for rows in list_validation_rows(y, stratify=True)] == [8] * 5
    assert [(rows.size, y[rows].sum()) for rows in list_validation_rows(y, cv=0.25, stratify=True)] == [(50, 10)]
    for cv in 5, 0.1, "loo":
        assert all(
            np.isin(groups, groups[rows]).sum() == rows.size for rows in list_validation_rows(y, cv=cv, groups=groups)
        )


def test_stratified_group_folds_balance_a_rare_class_that_clusters_in_groups(rng):
    groups = rng.integers(0, 100, 3000)
    y = (groups < 10) & (rng.random(3000) < 0.5)
    folds = list_validation_rows(y, groups=groups, stratify=True)
    assert sorted(np.concatenate(folds)) == list(range(3000))
    assert all(np.isin(groups, groups[rows]).sum() == rows.size for rows in folds)
    assert [y[rows].sum() / y.sum() for rows in folds] == pytest.approx([0.2] * 5, abs=0.03)
    assert [rows.size for rows in folds] == pytest.approx([600] * 5, abs=30)
    (rows,) = list_validation_rows(y, groups=groups, stratify=True, cv=0.3)
    assert (y[rows].sum() / y.sum(), rows.size / 3000) == pytest.approx((0.3, 0.3), abs=0.06)


@pytest.mark.parametrize("frame", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_it_matches_scikit_learn_on_its_splitter(frame):
    X, y = load_breast_cancer(return_X_y=True)
    cv = model_selection.StratifiedKFold(4)
    scoring = {
        "accuracy": "accuracy",
        "roc_auc": "auc",
        "neg_log_loss": metrics.log_loss,
        "f1_macro": partial(metrics.f1_score, average="macro"),
    }
    actual = cross_validate(GaussianNB(), frame(X), y, cv=cv, scoring=scoring)
    expected = model_selection.cross_validate(GaussianNB(), X, y, cv=cv, scoring=list(scoring), return_train_score=True)
    for name in scoring:
        assert_allclose(actual.train[name].values, np.abs(expected[f"train_{name}"]), rtol=1e-4)
        assert_allclose(actual.validation[name].std, expected[f"test_{name}"].std(ddof=1), rtol=1e-3)


def test_fitting_by_weight_equals_fitting_a_copy(rng):
    X = rng.normal(size=(900, 4))
    y = X[:, 0] + rng.normal(size=900) > 0
    model = SGDClassifier("log_loss", random_state=0)
    options = {"scoring": ["log_loss", "group_auc"], "groups": np.arange(900) // 10}
    direct = cross_validate(model, X, y, **options)
    copied = cross_validate(make_pipeline(model), X, y, **options)
    for name in options["scoring"]:
        assert_allclose(direct.validation[name].values, copied.validation[name].values)
    assert not hasattr(model, "coef_")


def test_a_learning_curve_closes_its_gap(rng):
    X = rng.normal(size=(500, 20))
    curve = learning_curve(SGDRegressor(random_state=0), X, X[:, 0] + rng.normal(size=500), train_sizes=[30, 100, 400])
    train_errors = curve.train["mean_squared_error"].mean
    validation_errors = curve.validation["mean_squared_error"].mean
    assert (np.diff(train_errors) > 0).all()
    assert (np.diff(validation_errors) < 0).all()
    assert validation_errors[-1] - train_errors[-1] < 0.2


@pytest.mark.parametrize("method", ["noise", "mixture"])
def test_augmented_rows_resemble_their_class(rng, method):
    y = np.array(["a", "b"])[rng.integers(0, 2, 4000)]
    X = rng.normal(size=(4000, 2)) * [1, 100] + [10, 0] * (y == "a")[:, np.newaxis]
    rows, labels = augment(X, y, copies=3, method=method, random_state=0)
    assert_array_equal(rows[:4000], X)
    assert_array_equal(labels, np.tile(y, 4))
    assert_allclose(rows[4000:][labels[4000:] == "a"].mean(0) / [1, 100], [10, 0], atol=0.1)
    assert_allclose((rows[-4000:] - X).std(0), 0.1 * X.std(0) if method == "noise" else [2**0.5, 141], rtol=0.05)
    assert_array_equal(rows, augment(X, y, copies=3, method=method, random_state=0)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": 9}, "more than the 4 rows"),
        ({"cv": [([0, 1], [9])]}, "does not have"),
        ({"scoring": "acuracy"}, "did you mean 'accuracy'"),
        ({"scoring": "log_loss", "model": SGDClassifier()}, "needs the model's predict_proba"),
        ({"groups": [1, 2]}, "groups has 2"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(**{"model": LogisticRegression(), "X": np.eye(4), "y": [0, 1, 0, 1], "cv": 2} | options)


def test_an_outlier_with_a_tiny_weight_does_not_change_the_noise(rng):
    X = np.r_[[[1e9] * 3], rng.normal(size=(2000, 3))]
    weights = np.r_[1e-22, np.ones(2000)]
    augmented, _ = augment(X, np.zeros(2001), noise=1, sample_weight=weights, random_state=0)
    assert (augmented[2002:] - X[1:]).std(axis=0) == pytest.approx([1] * 3, abs=0.1)
