"""Several of Lloyd's iterations in one kernel call, for inputs so small that call overhead would dominate."""

from fastml._linalg.transpose import RowBlock
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, kernel
from fastml._runtime.memory import copy_rows
from fastml.cluster.kernels.assign import AssignmentOutputs, AssignmentScratch, YinyangBounds, assign_rows
from fastml.cluster.kernels.moments import CenterUpdate, ClusterState, add_moves, move_centers
from fastml.cluster.kernels.tiles import PackedCenters, Quantizer, pack_centers


@kernel
def run_fused_iterations(
    block: RowBlock,
    tiles: Array,
    weights: Array | None,
    quantizer: Quantizer,
    centers: PackedCenters,
    packing_scratch: Array,
    bounds: YinyangBounds,
    scratch: AssignmentScratch,
    outputs: AssignmentOutputs,
    state: ClusterState,
    max_iterations: int,
    shift_tolerance: float,
) -> tuple[int, CenterUpdate]:
    """Iterate until the shift is within `shift_tolerance`, a cluster is stale or empty, or `max_iterations` have run.

    `block` holds all the rows, unsorted, and `centers.exact` is `state.centers`. The four kernels that are called
    give the shapes. Returns the number of iterations, and the result of the last.
    """
    center_block = RowBlock(centers.exact, block.order, as_signed(0), len(centers.exact))
    iteration_count = 0
    while True:
        pack_centers(center_block, quantizer, packing_scratch, centers.quantized, centers.statistics)
        counts = assign_rows(block, tiles, quantizer.dtype_tag, centers, bounds, scratch, outputs)
        moves = outputs.moves[: counts.move_count]
        add_moves(block.rows, weights, outputs.labels, moves, state.centers, 0, state.sums)
        copy_rows((state.centers,), 0, (state.previous_centers,), 0, state.centers.size)
        update = move_centers(state)
        iteration_count += 1
        needs_repair = update.stale_count or update.empty_count
        if needs_repair or update.shift <= shift_tolerance or iteration_count == max_iterations:
            return iteration_count, update
