"""Cases for accumulators: one update and its result, against the peers of the equivalent function."""

from benchmarks.sweep.cases import classification, information, ranking, regression
from benchmarks.sweep.data import POSITIVE_NAME, is_text
from fastml import streaming

FUNCTION_CASES = ranking.CASES + classification.CASES + regression.CASES + information.CASES


def find_case(name_prefix):
    return next(case for case in FUNCTION_CASES if case.name.startswith(name_prefix))


def build_accumulator_case(accumulator_class, name_prefix, arguments=(), has_pos_label=False):
    """Reuse the roles and peers of the first case whose name starts with `name_prefix`."""

    def update_and_compute(y, *columns, **weights):
        options = {"pos_label": POSITIVE_NAME} if has_pos_label and is_text(y) else {}
        return accumulator_class(*arguments, **options).update(y, *columns, **weights).compute()

    return find_case(name_prefix)._replace(
        name=f"streaming.{accumulator_class.__name__}", call_fastml=update_and_compute
    )


def compute_grouped_ndcg(*columns):
    return streaming.Grouped().update(*columns).compute("ndcg", k=10)


CASES = [
    build_accumulator_case(streaming.Ranking, "roc_auc_score", has_pos_label=True),
    build_accumulator_case(streaming.BoundedAuc, "roc_auc_score", has_pos_label=True),
    build_accumulator_case(streaming.Calibration, "calibration_curve", has_pos_label=True),
    build_accumulator_case(streaming.Confusion, "confusion_matrix("),
    build_accumulator_case(streaming.Information, "mutual_information("),
    build_accumulator_case(streaming.Loss, "mean_squared_error", arguments=["mean_squared_error"]),
    find_case("ndcg_score(grade")._replace(name="streaming.Grouped", call_fastml=compute_grouped_ndcg),
]
