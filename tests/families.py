"""Calls to every family of functions, on enough rows to use multiple threads."""

import hashlib

import numpy as np

import fastml
from fastml.cli._warmup import FAMILIES, build_sample


def _run_tools(y, scores, groups, X, _weights):
    """Call the evaluation, streaming and validation APIs, which `FAMILIES` does not cover."""
    from fastml.estimators import SGDClassifier

    table = {"y": y, "score": scores, "user": groups, "slice": groups % 3}
    report = fastml.evaluate(table, label="y", scores="score", metrics=["auc"], group="user", by="slice", curves=False)
    bounds = fastml.streaming.BoundedAuc().update(y, scores).compute()
    streamed_auc = fastml.streaming.Ranking().update(y, scores).compute()
    targets = y[: len(X)]
    cross_validation = fastml.validation.cross_validate(SGDClassifier("log_loss", random_state=0), X, targets, cv=2)
    augmented_features, *_ = fastml.validation.augment(X, targets, random_state=0)
    return [
        [[row["value"], row["low"]] for row in report.to_dicts()],
        [bounds.low, bounds.high, streamed_auc],
        cross_validation.validation["accuracy"].values,
        augmented_features,
    ]


def _flatten_result(result):
    if isinstance(result, list | tuple):
        return np.concatenate([_flatten_result(item) for item in result])
    return np.ravel(result).astype(float)


def compute_results(is_weighted=False, families=None):
    """The results of `families`, or by default of all families, as one float64 vector."""
    if not families:
        families = FAMILIES | {"tools": _run_tools}
    sample = build_sample(600_000, "float64", is_weighted)
    return _flatten_result([run_family(*sample) for run_family in families.values()])


def compute_digest(is_weighted=False, family_names=()):
    """The SHA-256 digest of the results of the named families, or by default of all, for bitwise comparisons."""
    families = {name: FAMILIES[name] for name in family_names}
    return hashlib.sha256(compute_results(is_weighted, families).tobytes()).hexdigest()
