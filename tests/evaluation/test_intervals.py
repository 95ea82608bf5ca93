import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import fastml
from fastml._inference.intervals import adjust_by_holm
from fastml._inference.kernels.bootstrap import draw_poisson
from fastml._runtime.jit import kernel
from tests.evaluation.logs import DIFFERENTIABLE_METRICS, make_log, select_slice

COMPARISON = {"label": "y", "scores": ["old", "new"], "baseline": "old", "curves": False}


def test_auc_has_delongs_interval_and_test(rng):
    log = make_log(rng, 400)
    scores = log[["old", "new"]].to_numpy().T
    labels = log["y"].to_numpy()
    # With the axes score, positive row and negative row: 1 if the positive ranks higher, and 0.5 for a tie.
    concordance = (1 + np.sign(scores[:, labels, np.newaxis] - scores[:, np.newaxis, ~labels])) / 2
    placements_by_class = concordance.mean(axis=2), concordance.mean(axis=1)
    covariance = sum(np.cov(placements) / placements.shape[1] for placements in placements_by_class)
    old_auc, new_auc = concordance.mean(axis=(1, 2))
    delta = new_auc - old_auc
    delta_error = np.sqrt([1, -1] @ covariance @ [1, -1])
    row = fastml.evaluate(log, **COMPARISON, metrics="auc", interval="normal").to_dicts()[1]
    assert (row["low"], row["high"]) == approx(stats.norm.interval(0.95, new_auc, covariance[1, 1] ** 0.5), rel=1e-12)
    assert (row["delta_low"], row["delta_high"]) == approx(stats.norm.interval(0.95, delta, delta_error), rel=1e-10)
    assert row["p_value"] == approx(2 * stats.norm.sf(abs(delta) / delta_error), rel=1e-10)


def estimate_delta_influences(log, function, step=1e-5):
    """Each user's influence on the delta, by central differences in the scale of the user's weights."""
    labels = log["y"].to_numpy()
    users = log["user"].to_numpy()

    def compute_delta(user, relative_change):
        weights = log["w"].to_numpy() * (1 + relative_change * (users == user))
        new_value = function(labels, log["new"].to_numpy(), weights, None)
        old_value = function(labels, log["old"].to_numpy(), weights, None)
        return new_value - old_value

    differences = [compute_delta(user, step) - compute_delta(user, -step) for user in np.unique(users)]
    return np.array(differences) / (2 * step)


def test_influences_are_derivatives_by_each_groups_weight(rng):
    log = make_log(rng, 600, user_count=40)
    report = fastml.evaluate(
        log,
        **COMPARISON,
        metrics=list(DIFFERENTIABLE_METRICS),
        weight="w",
        group="user",
        by="country",
        interval="normal",
    )
    for row in report.to_dicts():
        if row["score"] == "new" and row["slice"] in ({}, {"country": "fr"}):
            function = DIFFERENTIABLE_METRICS[row["metric"]]
            influences = estimate_delta_influences(select_slice(log, row["slice"]), function)
            user_count = influences.size
            standard_error = np.sqrt(np.sum(influences**2) * user_count / (user_count - 1))
            half_width = stats.t.ppf(0.975, user_count - 1) * standard_error
            tolerance = 0.01 if row["metric"] == "pr_auc" else 1e-6
            assert row["delta_high"] - row["delta"] == approx(half_width, rel=tolerance), row


def simulate_trials(rng, is_clustered, trial_count=600, users_per_trial=120, rows_per_user=8):
    """Independent experiments on two equally good models. If `is_clustered`, each user's rows are correlated."""
    user_count = trial_count * users_per_trial
    users = np.arange(user_count).repeat(rows_per_user)

    def draw_noise():
        user_noise = rng.normal(size=user_count)[users]
        row_noise = rng.normal(size=users.size)
        return (user_noise + row_noise) / 2**0.5 if is_clustered else row_noise

    labels = draw_noise() > 0.5
    columns = {"y": labels, "user": users, "trial": users // users_per_trial, "w": rng.uniform(0.2, 2, users.size)}
    for name in "old", "new":
        columns[name] = 1 / (1 + np.exp(1 - labels - draw_noise()))
    return pd.DataFrame(columns)


@pytest.mark.parametrize("interval", ["auto", "bootstrap"])
@pytest.mark.parametrize(("is_weighted", "is_clustered"), [(False, False), (True, False), (False, True), (True, True)])
def test_coverage_and_type_one_error_rate(rng, is_weighted, is_clustered, interval):
    log = simulate_trials(rng, is_clustered)
    metric_names = ["auc", "average_precision", "log_loss", "f1"]
    if is_clustered:
        metric_names += ["group_auc", "ndcg@3"]
    options = {"weight": "w" if is_weighted else None, "group": "user" if is_clustered else None, "interval": interval}
    report = fastml.evaluate(log, **COMPARISON, **options, metrics=metric_names, by="trial", n_resamples=400)
    rows = pd.DataFrame(report.to_dicts())
    for _, metric_rows in rows[rows["score"] == "new"].groupby("metric"):
        overall_value = metric_rows["value"].iloc[0]
        trials = metric_rows.iloc[1:]
        assert 0.915 < ((trials["low"] < overall_value) & (overall_value < trials["high"])).mean() < 0.98
        assert 0.02 < (trials["p_value"] < 0.05).mean() < 0.085
    if is_clustered and interval == "auto":
        ungrouped = pd.DataFrame(fastml.evaluate(log, **COMPARISON, metrics="auc", by="trial").to_dicts())
        assert (ungrouped["p_value"].dropna() < 0.05).mean() > 0.15


def test_the_draws_are_independent_poisson_counts():
    @kernel
    def draw_counts(counts, seed, first_resample):
        for unit in range(len(counts)):
            draw_poisson(unit, seed, first_resample, counts[unit])

    counts = np.empty((20_000, 64), np.int32)
    draw_counts(counts, 1, 0)
    assert_allclose(np.bincount(counts.ravel())[:7] / counts.size, stats.poisson.pmf(range(7), 1), atol=1.5e-3)
    assert np.abs(np.corrcoef(np.c_[counts[1:], counts[:-1]].T) - np.eye(128)).max() < 0.035


def test_holm_adjustment_ignores_nan():
    assert_allclose(adjust_by_holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6])), [0.09, np.nan, 0.04, 0.09, 0.6])


def test_a_score_equal_to_the_baseline_has_a_zero_delta(rng):
    log = make_log(rng, 500).assign(new=lambda log: log["old"])
    for interval in "auto", "bootstrap":
        for row in fastml.evaluate(log, **COMPARISON, group="user", interval=interval).to_dicts()[5:]:
            assert [row[key] for key in ("delta", "delta_low", "delta_high", "p_value")] == [0, 0, 0, 1]


@pytest.mark.parametrize("interval", ["auto", "bootstrap"])
def test_one_group_gives_no_interval(rng, interval):
    log = make_log(rng, 500, user_count=1)
    row = fastml.evaluate(log, **COMPARISON, metrics="auc", group="user", interval=interval).to_dicts()[1]
    assert (row["low"], row["p_value"], row["note"]) == (None, None, "too few observations for an interval")


@pytest.mark.parametrize("interval", ["normal", "bootstrap"])
@pytest.mark.parametrize("group", [None, "user"])
def test_rounding_error_gives_a_zero_delta(rng, group, interval):
    for _ in range(10):
        log = make_log(rng, 2000)
        log = log.assign(old=log["y"] + rng.random(2000), new=log["y"] + rng.random(2000))
        options = {"metrics": ["auc", "average_precision"], "weight": "w", "group": group, "interval": interval}
        for row in fastml.evaluate(log, **COMPARISON, **options, n_resamples=50).to_dicts()[2:]:
            assert (row["delta"], row["delta_low"], row["delta_high"], row["p_value"]) == (0, 0, 0, 1)
