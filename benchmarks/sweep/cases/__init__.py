"""The sweep's table of cases, with one module per family."""

from benchmarks.sweep.cases import classification, evaluation, information, models, ranking, regression, streaming

CASES = [
    *ranking.CASES,
    *classification.CASES,
    *regression.CASES,
    *information.CASES,
    *models.CASES,
    *streaming.CASES,
    *evaluation.CASES,
]
