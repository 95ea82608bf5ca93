"""Which predictions each scorer gets, and folds whose own scores mean nothing."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from sklearn import datasets, linear_model, model_selection, neighbors, pipeline, preprocessing, svm
from sklearn import metrics as reference
from sklearn.naive_bayes import GaussianNB

from fastml import estimators, metrics
from fastml.validation import cross_val_predict, cross_validate, learning_curve, validation_curve

X, Y = datasets.load_breast_cancer(return_X_y=True)
X = preprocessing.scale(X[:, :4])
FOLDS = list(model_selection.StratifiedKFold(4).split(X, Y))
WINE_X, WINE_Y = datasets.load_wine(return_X_y=True)


def compute_mean(model, X, y, **options):
    (scores,) = cross_validate(model, X, y, **options).validation.values()
    return scores.mean


def compute_expected_mean(model, X, y, **options):
    return model_selection.cross_val_score(model, X, y, **options).mean()


@pytest.mark.parametrize("model", [GaussianNB(), svm.LinearSVC()])
@pytest.mark.parametrize("classes", [["ok", "fraud"], ["fine", "risky"], [2, 1]])
def test_pos_label_selects_the_column(model, classes):
    labels = np.array(classes)[Y]
    expected = compute_expected_mean(model, X, Y, cv=FOLDS, scoring="average_precision")
    for function in metrics.average_precision_score, reference.average_precision_score:
        assert compute_mean(model, X, labels, cv=FOLDS, scoring=partial(function, pos_label=classes[1])) == approx(
            expected
        )
    for name in "average_precision", "f1", "roc_auc":
        expected = compute_expected_mean(model, X, Y, cv=FOLDS, scoring=name)
        assert compute_mean(model, X, pd.Series(labels), cv=FOLDS, scoring=name, pos_label=classes[1]) == approx(
            expected
        )


def test_the_default_pos_label_of_1_may_be_the_first_column():
    expected = compute_expected_mean(GaussianNB(), X, Y, cv=FOLDS, scoring="average_precision")
    assert compute_mean(GaussianNB(), X, 2 - Y, cv=FOLDS, scoring="average_precision") == approx(expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", reference.get_scorer_names())
def test_every_scorer_name_of_scikit_learn(name):
    options = {"cv": FOLDS, "scoring": name}
    try:
        expected = compute_expected_mean(GaussianNB(), X, Y, error_score="raise", **options)
    except ValueError:
        with pytest.raises(ValueError):  # noqa: PT011
            compute_mean(GaussianNB(), X, Y, **options)
    else:
        assert compute_mean(GaussianNB(), X, Y, **options) == approx(expected)


def test_a_bare_function_needs_make_scorer_unless_the_model_only_predicts():
    def compute_auc(y_true, y_score):
        return reference.roc_auc_score(y_true, y_score)

    with pytest.raises(ValueError, match=r"whether compute_auc takes classes.*make_scorer"):
        cross_validate(GaussianNB(), X, Y, scoring=compute_auc)
    scorer = reference.make_scorer(compute_auc, response_method="predict_proba")
    for model, scoring in (GaussianNB(), scorer), (linear_model.Ridge(), compute_auc):
        assert compute_mean(model, X, Y, cv=FOLDS, scoring=scoring) == approx(
            compute_mean(model, X, Y, cv=FOLDS, scoring="auc")
        )


def test_leave_one_out_pools_the_predictions():
    rows, labels = X[::6], Y[::6]
    scoring = ["f1", "auc", "balanced_accuracy", "accuracy"]
    result = cross_validate(GaussianNB(), rows, labels, cv="loo", scoring=scoring)
    probabilities = model_selection.cross_val_predict(
        GaussianNB(), rows, labels, cv=model_selection.LeaveOneOut(), method="predict_proba"
    )[:, 1]
    assert result.validation["auc"].mean == approx(reference.roc_auc_score(labels, probabilities))
    for name in "f1", "balanced_accuracy", "accuracy":
        assert result.validation[name].mean == approx(getattr(reference, f"{name}_score")(labels, probabilities > 0.5))
    assert "(pooled)" in str(result)
    errors = cross_val_predict(linear_model.Ridge(), rows, labels, cv="loo") - labels
    assert compute_mean(linear_model.Ridge(), rows, labels, cv="loo", scoring="rmse") == approx(
        np.mean(errors**2) ** 0.5
    )


def test_folds_without_a_positive_are_pooled():
    labels = np.isin(np.arange(len(X)), X[:, 0].argsort()[[-1, -9, -40]])
    scores = cross_validate(GaussianNB(), X, labels, scoring="average_precision").validation["average_precision"]
    probabilities = cross_val_predict(GaussianNB(), X, labels, method="predict_proba")[:, 1]
    assert np.isnan(scores.values).sum() == 2
    assert scores.mean == approx(reference.average_precision_score(labels, probabilities))


@pytest.mark.parametrize("model", [estimators.KMeans(3, random_state=0), estimators.GaussianMixture(2, random_state=0)])
def test_an_unsupervised_model_gets_its_own_score(model):
    assert compute_mean(model, X, None, cv=FOLDS) == approx(compute_expected_mean(model, X, None, cv=FOLDS))
    expected = compute_expected_mean(model, X, Y, cv=FOLDS, scoring="normalized_mutual_info_score")
    assert compute_mean(model, X, Y, cv=FOLDS, scoring="nmi") == approx(expected)
    with pytest.raises(ValueError, match="mse has no meaning for cluster ids"):
        cross_validate(model, X, Y, scoring="mse")


@pytest.mark.parametrize("model", [GaussianNB(), estimators.SGDClassifier("log_loss")])
def test_a_class_that_a_training_fold_lacks_gets_no_probability(model):
    labels = np.array(["a", "c", "d"])[WINE_Y]
    labels[0] = "b"
    with np.errstate(all="ignore"), pytest.warns(UserWarning, match=r"lack the classes \['b'\]"):
        probabilities = cross_val_predict(model, WINE_X, labels, method="predict_proba")
    with np.errstate(all="ignore"), pytest.warns(UserWarning, match=r"lack the classes \['b'\]"):
        losses = cross_validate(model, WINE_X, labels, scoring="log_loss").validation["log_loss"].values
    assert probabilities[0, 1] == 0
    assert np.mean(np.array(list("abcd"))[probabilities.argmax(axis=1)] == labels) > 0.9
    assert np.isfinite(losses).all()
    with pytest.raises(ValueError, match=r"lack the classes \[True\], so fit failed"):
        cross_validate(estimators.LogisticRegression(), WINE_X, labels == "b")


def test_a_learning_curve_keeps_a_rare_class_in_its_smallest_subsets():
    labels = X[:, 0] > np.quantile(X[:, 0], 0.98)
    curve = learning_curve(estimators.LogisticRegression(), X, labels, train_sizes=[4, 20, 400], scoring="auc")
    assert curve.train["auc"].values.shape == (3, 5)
    assert (curve.validation["auc"].mean > 0.9).all()


@pytest.mark.parametrize("name", ["jaccard", "d2_brier_score"])
@pytest.mark.parametrize("pos_label", ["benign", "malignant"])
def test_pos_label_applies_to_scorer_names_of_scikit_learn(name, pos_label):
    y = np.array(["malignant", "benign"])[Y]
    actual = compute_mean(GaussianNB(), X, y, cv=FOLDS, scoring=name, pos_label=pos_label)
    assert actual == approx(compute_expected_mean(GaussianNB(), X, y == pos_label, cv=FOLDS, scoring=name))


def test_pos_label_is_not_passed_to_an_average_over_classes():
    actual = compute_mean(GaussianNB(), X, Y, cv=FOLDS, scoring="f1_macro", pos_label=0)
    assert actual == approx(compute_expected_mean(GaussianNB(), X, Y, cv=FOLDS, scoring="f1_macro"))


@pytest.mark.parametrize("name", ["auc", "roc_auc_ovr"])
def test_multiclass_auc_is_pooled_if_a_fold_lacks_a_class(name):
    folds = list(model_selection.PredefinedSplit(np.arange(len(WINE_Y)) % np.where(WINE_Y == 0, 2, 3)).split())
    probabilities = model_selection.cross_val_predict(GaussianNB(), WINE_X, WINE_Y, cv=folds, method="predict_proba")
    actual = cross_validate(GaussianNB(), WINE_X, WINE_Y, cv=folds, scoring=name).validation[name]
    assert actual.pooled == approx(reference.roc_auc_score(WINE_Y, probabilities, multi_class="ovr"))


@pytest.mark.parametrize(
    ("y", "scoring", "message"),
    [
        (Y, "balanced_accuracy", "balanced_accuracy has no meaning for cluster ids"),
        (None, "nmi", "mutual_info needs y"),
        (Y, lambda estimator, X, y: 0, "scoring never passes the model and X"),
    ],
)
def test_scoring_that_a_clusterer_cannot_use_is_refused(y, scoring, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(estimators.KMeans(2), X, y, scoring=scoring)


@pytest.mark.parametrize(
    "scaler", [preprocessing.StandardScaler(), pipeline.make_pipeline(preprocessing.StandardScaler())]
)
def test_weights_in_a_pipeline_equal_copies(rng, scaler):
    weights = rng.integers(1, 4, len(Y))
    model = pipeline.make_pipeline(scaler, linear_model.Ridge(300))
    actual = cross_val_predict(model, X, Y, cv=FOLDS, sample_weight=weights)
    train, validation = FOLDS[0]
    copies = train.repeat(weights[train])
    assert_allclose(actual[validation], model.fit(X[copies], Y[copies]).predict(X[validation]))
    with pytest.raises(ValueError, match=r"KNeighborsClassifier\.fit does not take it"):
        cross_validate(pipeline.make_pipeline(neighbors.KNeighborsClassifier()), X, Y, sample_weight=weights)


@pytest.mark.parametrize("options", [{"cv": None}, {"n_jobs": 1}, {"n_jobs": -1}, {"n_jobs": -5}])
def test_options_that_change_no_score(options):
    assert compute_mean(GaussianNB(), X, Y, **options) == compute_mean(GaussianNB(), X, Y)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_cross_val_predict_equals_scikit_learn(method):
    options = {"cv": model_selection.StratifiedKFold(3), "method": method}
    expected = model_selection.cross_val_predict(GaussianNB(), WINE_X, WINE_Y, **options)
    assert_array_equal(cross_val_predict(GaussianNB(), WINE_X, WINE_Y, **options), expected)
    with pytest.raises(ValueError, match="each row in exactly one validation fold"):
        cross_val_predict(GaussianNB(), WINE_X, WINE_Y, cv=0.3)


def test_validation_curve_equals_scikit_learn():
    options = {"param_name": "var_smoothing", "param_range": [1e-9, 1], "cv": FOLDS, "scoring": "neg_log_loss"}
    curve = validation_curve(GaussianNB(), X, Y, **options)
    train, validation = model_selection.validation_curve(GaussianNB(), X, Y, **options)
    assert_allclose(curve.train["neg_log_loss"].values, train)
    assert_allclose(curve.validation["neg_log_loss"].values, validation)
