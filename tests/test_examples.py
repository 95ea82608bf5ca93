import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import image
from sklearn.metrics import roc_auc_score

from tests.samples import ROOT, run_python


def run_example(name, *arguments):
    return run_python(
        f"import runpy, sys; sys.argv[1:] = {[*map(str, arguments)]}; runpy.run_path('examples/{name}.py')"
    )


def test_the_demo_prints_the_correct_auc():
    flights = pd.read_csv(ROOT / "examples/flights.csv.gz").query("airport == 'JFK'")
    line = next(line for line in run_example("flights").splitlines() if line.split()[:2] == ["JFK", "hour"])
    assert line.split()[2] == f"{roc_auc_score(flights['late'], flights['hour']):.4f}"


def test_the_photograph_keeps_16_colours(tmp_path):
    run_example("photo_colours", tmp_path / "out.png")
    original, reduced = np.hsplit(image.imread(tmp_path / "out.png"), 2)
    assert len(np.unique(reduced.reshape(-1, 4), axis=0)) == 16
    assert np.abs(original - reduced).mean() < 0.04


def test_bic_finds_the_four_components(tmp_path):
    assert "BIC picks 4 components" in run_example("mixture_by_bic", tmp_path / "out.png")


@pytest.mark.slow
def test_a_compiled_permutation_test_distinguishes_a_useful_score_from_noise():
    p_values = [float(line.split()[-1]) for line in run_example("own_numba").splitlines()]
    useful_p_value, noise_p_value = p_values
    assert useful_p_value < 0.001 < 0.05 < noise_p_value


def test_the_scorers_and_the_evaluation_function_match_the_built_in_ones():
    for line in run_example("as_scorers").splitlines():
        actual, expected = re.findall(r"\d\.\d+", line)
        assert actual == expected


def test_every_fix_for_overfitting_or_underfitting_lowers_the_loss():
    for section in run_example("overfitting").split("Underfitted\n"):
        losses = [float(line.split()[-1]) for line in section.splitlines() if line.startswith(" ")]
        baseline_loss, *improved_losses = losses
        assert max(improved_losses) < 0.75 * baseline_loss
