"""Simulate the default intervals of every registered metric, and rewrite their table in the docs.

Each trial is a slice, with two models that are equally good. The value over all the trials stands for the truth.
Usage: python -m benchmarks.intervals [a pattern for the scenarios' names]
"""

import re
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import fastml
from fastml.metrics._registry import list_metrics
from fastml.metrics._statistics import PerGroup

TRIAL_COUNT = 2000


class Scenario(NamedTuple):
    row_count: int = 300
    positive_count: int | None = None  # None for half of the rows, at random.
    separation: float = 1.0  # Between the classes' scores, in standard deviations.
    group_sizes: tuple[int, ...] = ()
    weight_spread: float = 0.0  # The standard deviation of the weights' logarithms.
    class_count: int = 2


SCENARIOS = {
    "2,000 balanced rows": Scenario(2000),
    "5 positives": Scenario(positive_count=5, separation=1.8),
    "15 positives, AUC 0.97": Scenario(positive_count=15, separation=2.66),
    "100 positives, AUC 0.99": Scenario(1100, 100, 3.29),
    "Skewed weights": Scenario(positive_count=40, separation=2, weight_spread=1),
    "One group with 17%": Scenario(group_sizes=(60,) + (6,) * 50),
    "One group with 50%": Scenario(group_sizes=(300,) + (6,) * 50),
    "30 long-tailed classes": Scenario(class_count=30),
}


def simulate_log(scenario, trial_count, rng):
    """For each type of prediction, it has the columns `old_<type>` and `new_<type>`."""
    sizes = scenario.group_sizes or (1,) * scenario.row_count
    users = np.arange(len(sizes) * trial_count).repeat(np.tile(sizes, trial_count))
    trials = users // len(sizes)

    def draw_noise():
        noise = rng.normal(size=users.size)
        return (noise + rng.normal(size=users[-1] + 1)[users]) / 2**0.5 if scenario.group_sizes else noise

    labels = draw_noise() > 0
    if scenario.positive_count is not None:
        labels = np.arange(users.size) % sum(sizes) < scenario.positive_count
    if scenario.class_count > 2:
        frequencies = np.arange(1, scenario.class_count + 1) ** -1.5
        labels = rng.choice(scenario.class_count, users.size, p=frequencies / frequencies.sum())
    weights = np.exp(scenario.weight_spread * rng.normal(size=users.size))
    columns = {"label": labels, "user": users, "trial": trials, "weight": weights}
    shared_noise = draw_noise()
    for name in "old", "new":
        noise = 0.6 * shared_noise + 0.8 * draw_noise()
        margins = noise + scenario.separation * (labels - 0.5)
        classes = margins > 0
        if scenario.class_count > 2:
            classes = np.where(noise < 0.5, labels, rng.permutation(labels))
        probabilities = special.expit(1.5 * margins)
        predictions = {"margin": margins, "score": margins, "probability": probabilities, "class": classes}
        predictions["number"] = labels + np.sinh(noise)  # Its squared errors have a heavy tail.
        columns |= {f"{name}_{prediction}": values for prediction, values in predictions.items()}
    return columns


def measure_rates(log, scenario, metric, **options):
    """The fractions of the trials with an interval that cover the truth, and that find a difference.

    The first is NaN if most trials have no interval.
    """
    name = metric.name if metric.parameter is None else f"{metric.name}@3"
    options |= {"group": "user"} if scenario.group_sizes else {}
    options |= {"weight": "weight"} if scenario.weight_spread else {}
    scores = {"scores": f"new_{metric.prediction}", "baseline": f"old_{metric.prediction}"}
    report = fastml.evaluate(log, label="label", metrics=name, by="trial", curves=False, **scores, **options)
    rows = pd.DataFrame(report.to_dicts()[1::2])
    truth = rows["value"].iloc[0]
    false_alarm_rate = (rows["p_value"].iloc[1:].dropna() < 0.05).mean()
    trials = rows.iloc[1:].dropna(subset="low")
    if len(trials) < len(rows) / 2:
        return np.nan, false_alarm_rate
    coverage = ((trials["low"] <= truth) & (truth <= trials["high"])).mean()
    return coverage, false_alarm_rate


def is_applicable(metric, scenario):
    if scenario.class_count > 2:
        return metric.prediction == "class"
    return metric.statistic is not PerGroup or bool(scenario.group_sizes)


def format_rate(rate):
    return "none" if np.isnan(rate) else f"{100 * rate:.1f}"


def main(pattern=""):
    from benchmarks.report import format_table, rewrite_sections

    metrics = list_metrics()
    cells = {}
    for title, scenario in SCENARIOS.items():
        if re.search(pattern, title):
            log = simulate_log(scenario, TRIAL_COUNT, np.random.default_rng(0))
            rates = [
                measure_rates(log, scenario, metric, n_resamples=200) if is_applicable(metric, scenario) else None
                for metric in metrics
            ]
            cells[title] = ["" if pair is None else " / ".join(map(format_rate, pair)) for pair in rates]
    table = format_table(
        ["Metric", *cells], zip([f"`{metric.name}`" for metric in metrics], *cells.values(), strict=True)
    )
    if pattern:
        print(table)
    else:
        rewrite_sections({"simulation": table}, "intervals.md")


if __name__ == "__main__":
    main(*sys.argv[1:])
