"""The table of workloads and peers. pytest-benchmark compares its rows, and asv tracks them."""

from . import cluster, evaluation, information, linear, losses, mixture, ranking, streaming
from .workload import FIRST_CALL_SETUP

__all__ = ["FAMILIES", "FIRST_CALLS", "FIRST_CALL_SETUP", "TABLE"]

FAMILIES = {
    "ranking": ranking.WORKLOADS,
    "losses": losses.WORKLOADS,
    "information": information.WORKLOADS,
    "cluster": cluster.WORKLOADS,
    "mixture": mixture.WORKLOADS,
    "linear": linear.WORKLOADS,
    "evaluation": evaluation.WORKLOADS,
    "streaming": streaming.WORKLOADS,
}
TABLE = {workload.name: workload for workloads in FAMILIES.values() for workload in workloads}
FIRST_CALLS = (
    ranking.FIRST_CALLS
    | losses.FIRST_CALLS
    | information.FIRST_CALLS
    | cluster.FIRST_CALLS
    | mixture.FIRST_CALLS
    | linear.FIRST_CALLS
)
