"""Operations across the lanes of a vector: reductions, scans and transposition."""

from llvmlite import ir
from numba import types
from numba.core import cgutils, errors

from fastml._runtime.emitters import Builder, Context, Definition, TypingContext, Value, bind_emitter
from fastml._runtime.jit import intrinsic
from fastml._runtime.simd.vectors import (
    Vector,
    build_shuffle_mask,
    call_llvm,
    emit_true_count,
    emit_vector_pointer,
    format_llvm_suffix,
)


def _list_doubling_distances(lane_count: int) -> list[int]:
    """1, 2, 4, ... up to half of `lane_count`."""
    return [1 << exponent for exponent in range(lane_count.bit_length() - 1)]


@intrinsic
def compute_prefix_sum(_: TypingContext, vector: Vector) -> Definition:
    """The inclusive prefix sum of an integer vector's lanes."""
    lane_count = vector.lane_count

    def emit(_: Context, builder: Builder, sums: Value) -> Value:
        zeros = sums.type(None)
        for distance in _list_doubling_distances(lane_count):
            shift_mask = build_shuffle_mask(lane_count + lane - distance for lane in range(lane_count))
            sums = builder.add(sums, builder.shuffle_vector(zeros, sums, shift_mask))
        return sums

    return bind_emitter(vector(vector), emit)


@intrinsic
def extract_lane(_: TypingContext, vector: Vector, index: types.Integer) -> Definition:
    """The lane of `vector` at `index`."""

    def emit(_: Context, builder: Builder, vector_value: Value, index_value: Value) -> Value:
        return builder.extract_element(vector_value, index_value)

    return bind_emitter(vector.dtype(vector, types.intp), emit)


@intrinsic
def count_true_lanes(_: TypingContext, mask: Vector) -> Definition:
    """The number of true lanes in `mask`."""

    def emit(_: Context, builder: Builder, mask_value: Value) -> Value:
        return emit_true_count(builder, mask_value)

    return bind_emitter(types.intp(mask), emit)


@intrinsic
def pack_mask_bits(_: TypingContext, mask: Vector) -> Definition:
    """A `mask` of up to 64 lanes as an integer, with lane 0 in the lowest bit."""
    if mask.lane_count > 64:
        raise errors.TypingError(f"{mask.lane_count} lanes do not fit 64 bits")

    def emit(_: Context, builder: Builder, mask_value: Value) -> Value:
        return builder.zext(builder.bitcast(mask_value, ir.IntType(mask.lane_count)), ir.IntType(64))

    return bind_emitter(types.uint64(mask), emit)


@intrinsic
def find_lowest_bit(_: TypingContext, bits: types.Integer) -> Definition:
    """The index of the lowest set bit, for iterating over the result of `pack_mask_bits`. `bits` must not be 0."""

    def emit(_: Context, builder: Builder, bits_value: Value) -> Value:
        return builder.cttz(bits_value, cgutils.true_bit)

    return bind_emitter(types.intp(types.uint64), emit)


@intrinsic
def sum_lanes(_: TypingContext, vector: Vector) -> Definition:
    """The sum of a vector's lanes, in its dtype. Adjacent lanes are added first, as in NumPy's pairwise sum."""

    def emit(_: Context, builder: Builder, sums: Value) -> Value:
        add = builder.fadd if isinstance(vector.dtype, types.Float) else builder.add
        for distance in _list_doubling_distances(vector.lane_count):
            swap_mask = build_shuffle_mask(lane ^ distance for lane in range(vector.lane_count))
            sums = add(sums, builder.shuffle_vector(sums, sums, swap_mask))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return bind_emitter(vector.dtype(vector), emit)


def _emit_pair_sums(builder: Builder, first: Value, second: Value, lanes: list[int], distance: int) -> Value:
    """In the concatenation of `first` and `second`, each of `lanes` plus the lane that is `distance` after it."""
    lower = builder.shuffle_vector(first, second, build_shuffle_mask(lanes))
    upper = builder.shuffle_vector(first, second, build_shuffle_mask(lane + distance for lane in lanes))
    return builder.fadd(lower, upper)


@intrinsic
def sum_four_vectors(_: TypingContext, a: Vector, b: Vector, c: Vector, d: Vector) -> Definition:
    """The lane sums of four float vectors, as one vector, in under half the instructions of four `sum_lanes`."""

    def emit(_: Context, builder: Builder, a_value: Value, b_value: Value, c_value: Value, d_value: Value) -> Value:
        even_lanes = [lane + offset for lane in range(0, a.lane_count, 2) for offset in (0, a.lane_count)]
        ab_sums = _emit_pair_sums(builder, a_value, b_value, even_lanes, 1)
        cd_sums = _emit_pair_sums(builder, c_value, d_value, even_lanes, 1)
        # Each pair of lanes now holds partial sums of two vectors. Interleave the pairs, then halve down to four lanes.
        interleave_mask = build_shuffle_mask(lane + offset for lane in even_lanes for offset in (0, 1))
        sums = builder.shuffle_vector(ab_sums, cd_sums, interleave_mask)
        while sums.type.count > 4:
            half_count = sums.type.count // 2
            sums = _emit_pair_sums(builder, sums, sums, list(range(half_count)), half_count)
        return sums

    return bind_emitter(Vector(a.dtype, 4)(a, a, a, a), emit)


@intrinsic
def find_min_lane(_: TypingContext, vector: Vector) -> Definition:
    """The minimum of a float vector's lanes, none of which may be NaN."""

    def emit(_: Context, builder: Builder, vector_value: Value) -> Value:
        name = f"vector.reduce.fmin.{format_llvm_suffix(vector)}"
        minimum = call_llvm(builder, name, vector_value.type.element, vector_value)
        minimum.fastmath.add("nnan")
        return minimum

    return bind_emitter(vector.dtype(vector), emit)


@intrinsic
def transpose_square(_: TypingContext, array: types.Array, index: types.Integer) -> Definition:
    """Transpose, in place, the square matrix at a flat `index` whose rows are one register each."""
    lane_count = Vector(array.dtype).lane_count
    half_count = lane_count // 2
    # These interleave the lower halves, and the upper halves, of two rows.
    interleave_masks = [
        build_shuffle_mask(offset + lane // 2 + lane % 2 * lane_count for lane in range(lane_count))
        for offset in (0, half_count)
    ]

    def emit(context: Context, builder: Builder, array_value: Value, index_value: Value) -> None:
        pointers = []
        for row_index in range(lane_count):
            start = builder.add(index_value, index_value.type(row_index * lane_count))
            pointers.append(emit_vector_pointer(context, builder, array, array_value, start, lane_count))
        rows = [builder.load(pointer, align=1) for pointer in pointers]
        for _ in range(half_count.bit_length()):  # Each round interleaves the top half of the rows with the bottom.
            row_pairs = zip(rows[:half_count], rows[half_count:], strict=True)
            rows = [builder.shuffle_vector(top, bottom, mask) for top, bottom in row_pairs for mask in interleave_masks]
        for row, pointer in zip(rows, pointers, strict=True):
            builder.store(row, pointer, align=1)

    return bind_emitter(types.void(array, types.intp), emit)
