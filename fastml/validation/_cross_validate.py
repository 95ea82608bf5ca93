"""Scores and predictions over folds."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.matrices import as_random
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml.validation._dataset import Dataset
from fastml.validation._folds import Fold, Split
from fastml.validation._models import clone_with_parameter
from fastml.validation._predictions import METHODS, Predictions, pool_predictions
from fastml.validation._results import CrossValidation, LearningCurve, ValidationCurve, stack_results
from fastml.validation._runner import Experiment, choose_folds, choose_strata, map_fits, run_experiments
from fastml.validation._scorers import build_scorers


def cross_validate(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    cv: Any = 5,
    scoring: Any = None,
    groups: ArrayLike | None = None,
    stratify: bool | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> CrossValidation:
    """Fit a copy of a model on each fold's training rows, on threads, and score it on both sides.

    Parameters
    ----------
    model
        Anything with `fit` and `predict`. It is not changed.
    X, y : array-like
        A clusterer or a mixture needs no `y`.
    cv : int, float, "loo", splitter, iterable or None
        That many shuffled folds, or 5 for None; one split that holds out that fraction; leave one out; a
        scikit-learn splitter; or pairs of training and validation rows.
    scoring : str, callable, list or dict, optional
        Registered metrics, by name or as their functions, also in a `functools.partial`; or scikit-learn's scorers,
        by name or from `make_scorer`. Any other function gets `y` and the result of `predict`, and is refused if the
        model also has probabilities or decision values. The default is accuracy for a classifier, the model's own
        `score` for a clusterer or a mixture, and otherwise the mean squared error.
    groups : array-like of shape (n_rows,), optional
        Keys whose rows stay on one side. Metrics that take groups get them too.
    stratify : bool, optional
        Keep each class's fraction in each fold, as far as `groups` allow. By default, it does for a classifier
        without groups.
    sample_weight : array-like of shape (n_rows,), optional
        For both the fits and the metrics. In a Pipeline, each step whose `fit` takes weights gets them.
    pos_label : optional
        The positive class of two, for the registered metrics.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        The most fits at a time. By default, or with -1, it is the number of threads.

    Examples
    --------
    >>> from fastml.estimators import SGDClassifier
    >>> print(cross_validate(SGDClassifier(), [[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1], cv=3))
    accuracy: train 1 ± 0, validation 1 ± 0
    """
    dataset = Dataset(model, X, y, groups, sample_weight)
    scorers = build_scorers(scoring, model, pos_label)
    folds = choose_folds(cv, dataset, stratify, as_random(random_state))
    return run_experiments([Experiment(model, folds)], dataset, scorers, n_jobs)[0]


def cross_val_predict(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    method: str = "predict",
    cv: Any = 5,
    groups: ArrayLike | None = None,
    stratify: bool | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Array:
    """Each row's prediction by the model that was fitted without its fold.

    `method` is "predict", "predict_proba", "predict_log_proba" or "decision_function". Columns follow the sorted
    classes. The other arguments are as for `cross_validate`, but each row must be in exactly one validation fold.

    Examples
    --------
    >>> from fastml.estimators import SGDClassifier
    >>> cross_val_predict(SGDClassifier(), [[0], [1], [2], [7], [8], [9]], list("aaabbb"), cv=3).tolist()
    ['a', 'a', 'a', 'b', 'b', 'b']
    """
    check_choice(method, "method", METHODS)
    if not hasattr(model, method):
        raise ValueError(f"method={method!r} is not a method of this {type(model).__name__}")
    dataset = Dataset(model, X, y, groups, sample_weight)
    folds = choose_folds(cv, dataset, stratify, as_random(random_state))
    rows = np.concatenate([fold().validation for fold in folds])
    if rows.size != dataset.row_count or not np.bincount(rows, minlength=rows.size).all():
        raise ValueError("cross_val_predict needs a cv that puts each row in exactly one validation fold")

    def predict_fold(fold: Fold) -> Predictions:
        return dataset.fit_fold(model, fold()).validation.detach(model, [method])

    pooled = pool_predictions(map_fits(predict_fold, folds, n_jobs)).get_result(method)
    result = np.empty_like(pooled)
    result[rows] = pooled
    return result


def learning_curve(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    train_sizes: ArrayLike = (0.1, 0.25, 0.5, 0.75, 1.0),
    cv: Any = 5,
    scoring: Any = None,
    groups: ArrayLike | None = None,
    stratify: bool | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> LearningCurve:
    """`cross_validate` on growing random parts of each fold's training rows, which are stratified for a classifier.

    `train_sizes` are numbers of rows if they are integers, and otherwise fractions of the smallest training set.
    A wide gap between the two curves means overfitting; two poor scores that meet mean underfitting.

    Examples
    --------
    >>> from fastml.estimators import SGDRegressor
    >>> curve = learning_curve(SGDRegressor(), [[x] for x in range(50)], list(range(50)), train_sizes=[0.5, 1])
    >>> curve.sizes.tolist(), curve.validation["mean_squared_error"].values.shape
    ([20, 40], (2, 5))
    """
    dataset = Dataset(model, X, y, groups, sample_weight)
    scorers = build_scorers(scoring, model, pos_label)
    random = as_random(random_state)
    folds = choose_folds(cv, dataset, stratify, random)
    ranks = random.permutation(dataset.row_count)
    strata = dataset.class_indices if stratify is None else choose_strata(dataset, stratify)
    sizes = _convert_train_sizes(train_sizes, min(fold().train.size for fold in folds))
    experiments = [
        Experiment(model, [partial(_subsample_fold, fold, size, ranks, strata) for fold in folds]) for size in sizes
    ]
    return LearningCurve(sizes, *stack_results(run_experiments(experiments, dataset, scorers, n_jobs)))


def _convert_train_sizes(train_sizes: ArrayLike, max_size: int) -> Array:
    given = np.atleast_1d(train_sizes)
    sizes = np.unique(given if given.dtype.kind in "iu" else np.ceil(given * max_size - 1e-9)).astype(np.intp)
    if not (sizes.size and 0 < sizes[0] <= sizes[-1] <= max_size):
        raise ValueError(f"train_sizes must be fractions in (0, 1], or from 1 to {max_size} rows, not {train_sizes!r}")
    return sizes


def _subsample_fold(fold: Fold, size: int, ranks: Array, strata: Array | None) -> Split:
    """The training rows of the lowest `ranks`. With strata, each class's first row comes before any second."""
    train, validation = fold()
    priorities = ranks[train]
    if strata is not None:
        train = train[np.lexsort((priorities, strata[train]))]
        counts = np.bincount(strata[train])
        starts = counts.cumsum() - counts
        priorities = (np.arange(train.size) - starts.repeat(counts)) / counts.repeat(counts)
    return Split(np.sort(train[priorities.argpartition(size - 1)[:size]]), validation)


def validation_curve(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    param_name: str,
    param_range: Iterable[Any],
    cv: Any = 5,
    scoring: Any = None,
    groups: ArrayLike | None = None,
    stratify: bool | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ValidationCurve:
    """`cross_validate` on the same folds, with each value in `param_range` for the model's parameter `param_name`.

    Examples
    --------
    >>> from fastml.estimators import Ridge
    >>> rows = [[x] for x in range(50)]
    >>> curve = validation_curve(Ridge(), rows, list(range(50)), param_name="alpha", param_range=[1e4, 1])
    >>> int(curve.validation["mean_squared_error"].mean.argmin())
    1
    """
    dataset = Dataset(model, X, y, groups, sample_weight)
    scorers = build_scorers(scoring, model, pos_label)
    folds = choose_folds(cv, dataset, stratify, as_random(random_state))
    values = list(param_range)
    if not values:
        raise ValueError("param_range is empty")
    experiments = [Experiment(clone_with_parameter(model, param_name, value), folds) for value in values]
    return ValidationCurve(param_name, values, *stack_results(run_experiments(experiments, dataset, scorers, n_jobs)))
