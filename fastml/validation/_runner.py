"""Fits on threads, and their scores."""

import math
import sys
import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.categories import as_categories
from fastml._inputs.groups import as_groups
from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_tasks
from fastml._runtime.threads import get_num_threads
from fastml.validation._dataset import Dataset
from fastml.validation._folds import Fold, build_folds, encode_densely, wrap_given_folds
from fastml.validation._predictions import Predictions, pool_predictions
from fastml.validation._results import CrossValidation, Scores
from fastml.validation._scorers import Scorer


class Experiment(NamedTuple):
    """A model, and the folds to fit it on."""

    model: Any
    folds: Sequence[Fold]


class _FoldResult(NamedTuple):
    train_scores: dict[str, float]
    validation: Predictions


def choose_strata(dataset: Dataset, stratify: bool | None) -> Array | None:
    """By default, a classifier's folds are stratified unless there are groups."""
    if stratify is None:
        return dataset.class_indices if dataset.groups is None else None
    if stratify and dataset.class_indices is None:
        return encode_densely(as_categories(dataset.y, "y"))[0]
    return dataset.class_indices if stratify else None


def choose_folds(cv: Any, dataset: Dataset, stratify: bool | None, random: Any) -> list[Fold]:
    """See `cross_validate`."""
    if cv is None or isinstance(cv, str | Real):
        groups = None if dataset.groups is None else encode_densely(as_groups(dataset.groups))[0]
        return build_folds(cv, dataset.row_count, choose_strata(dataset, stratify), groups, random)
    pairs = cv.split(dataset.X, dataset.y, dataset.groups) if hasattr(cv, "split") else cv
    if not (folds := wrap_given_folds(pairs, dataset.row_count)):
        raise ValueError("cv gives no folds")
    return folds


def map_fits[Task, Result](fit: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: Any) -> list[Result]:
    """At most `n_jobs` at a time. A negative number counts back from all the threads, as in joblib."""
    if n_jobs is None:
        return map_tasks(fit, tasks, sys.maxsize)
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    job_count = int(n_jobs)
    return map_tasks(fit, tasks, job_count if job_count > 0 else max(get_num_threads() + 1 + job_count, 1))


def run_experiments(
    experiments: list[Experiment], dataset: Dataset, scorers: dict[str, Scorer], n_jobs: Any
) -> list[CrossValidation]:
    """A thread scores a fold's training rows, and returns only the predictions for its validation rows."""

    def run_fold(task: tuple[Any, Fold]) -> _FoldResult:
        model, fold = task
        fitted = dataset.fit_fold(model, fold())
        train_scores = {name: scorer.score(fitted.train, dataset) for name, scorer in scorers.items()}
        return _FoldResult(train_scores, fitted.validation.detach(model, list(fitted.train.results)))

    tasks = [(experiment.model, fold) for experiment in experiments for fold in experiment.folds]
    results = iter(map_fits(run_fold, tasks, n_jobs))
    return [_score_folds([next(results) for _ in each.folds], dataset, scorers) for each in experiments]


def _score_folds(results: list[_FoldResult], dataset: Dataset, scorers: dict[str, Scorer]) -> CrossValidation:
    parts = [result.validation for result in results]
    train = {name: Scores(np.array([result.train_scores[name] for result in results])) for name in scorers}
    return CrossValidation(train, {name: _score_validation(each, parts, dataset) for name, each in scorers.items()})


def _score_validation(scorer: Scorer, parts: list[Predictions], dataset: Dataset) -> Scores:
    if len(parts) == 1:
        return Scores(np.array([scorer.score(parts[0], dataset)]))
    is_degenerate = [
        part.rows.size == 1 or (not scorer.is_row_mean and dataset.has_one_class(part.rows)) for part in parts
    ]
    values = np.array([_score_if_defined(scorer, *pair, dataset) for pair in zip(parts, is_degenerate, strict=True)])
    if any(is_degenerate) or np.isnan(values).any():
        return Scores(values, scorer.score(pool_predictions(parts), dataset))
    return Scores(values)


def _score_if_defined(scorer: Scorer, part: Predictions, is_degenerate: bool, dataset: Dataset) -> float:
    """NaN if the metric warns that it is undefined, or refuses a degenerate fold. The pooled score hides no error."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            value = scorer.score(part, dataset)
        except ValueError:
            if not is_degenerate:
                raise
            return math.nan
    # scikit-learn's class has the same name as fastml's.
    if any(warning.category.__name__ == "UndefinedMetricWarning" for warning in caught):
        return math.nan
    for warning in [] if is_degenerate else caught:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    return value
