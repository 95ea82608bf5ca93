"""Dot products of packed lanes: each 32-bit lane holds one float32, two int16 or four int8 elements.

Packed vectors and their accumulators always have the type float32, whatever their bits encode, so that one kernel
serves all three element types. The `unit` argument is any array with the dtype of the elements.
"""

import functools
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastml._runtime.cpu import FEATURES, REGISTER_BYTES, VECTOR_BYTES
from fastml._runtime.emitters import Builder, Context, Definition, TypingContext, Value, bind_emitter
from fastml._runtime.jit import intrinsic
from fastml._runtime.simd.vectors import Vector, build_shuffle_mask, call_llvm, emit_broadcast, format_llvm_suffix

# The widest vector that is in use and that one instruction takes.
_NATIVE_BYTES = min(VECTOR_BYTES, REGISTER_BYTES)
_HAS_VNNI = _NATIVE_BYTES > 16 and ("+avx512vnni" if _NATIVE_BYTES == 64 else "+avxvnni") in FEATURES
_HAS_PMADDWD = _NATIVE_BYTES > 16 and ("+avx512bw" in FEATURES or _NATIVE_BYTES == 32)
# The element types that this CPU multiplies faster than float32, fastest first.
FAST_DOT_DTYPES = [unit for unit, is_fast in (("int8", _HAS_VNNI), ("int16", _HAS_PMADDWD)) if is_fast]
# Adding this to a float32 leaves the nearest integer in the low bits. Unlike a conversion, it is defined for NaN.
_ROUNDING_OFFSET = 1.5 * 2**23


def _as_int32(builder: Builder, vector: Value) -> Value:
    return builder.bitcast(vector, ir.VectorType(cgutils.int32_t, vector.type.count))


def _build_constant(like: Value, scalar: float) -> Value:
    return like.type([scalar] * like.type.count)


def _emit_portable_dot(builder: Builder, element_bits: int, total: Value, left: Value, right: Value) -> Value:
    """Extract each element by shifting it to the top of its lane, and then down with sign or zero extension."""
    shift_right_operand = builder.lshr if element_bits == 8 else builder.ashr
    down_shift = _build_constant(total, 32 - element_bits)
    for bit_offset in range(0, 32, element_bits):
        up_shift = _build_constant(total, 32 - element_bits - bit_offset)
        left_element = builder.ashr(builder.shl(left, up_shift), down_shift)
        right_element = shift_right_operand(builder.shl(right, up_shift), down_shift)
        total = builder.add(total, builder.mul(left_element, right_element))
    return total


def _emit_x86_dot(builder: Builder, element_bits: int, total: Value, left: Value, right: Value) -> Value:
    """The operands must be one register each."""
    if _HAS_VNNI:
        instruction = "vpdpbusd" if element_bits == 8 else "vpdpwssd"
        return call_llvm(builder, f"x86.avx512.{instruction}.{8 * _NATIVE_BYTES}", total.type, total, right, left)
    elements_type = ir.VectorType(ir.IntType(16), _NATIVE_BYTES // 2)
    left_elements = builder.bitcast(left, elements_type)
    right_elements = builder.bitcast(right, elements_type)
    name = "x86.avx512.pmaddw.d.512" if _NATIVE_BYTES == 64 else "x86.avx2.pmadd.wd"
    return builder.add(total, call_llvm(builder, name, total.type, left_elements, right_elements))


def _emit_per_register(builder: Builder, emit_operation: Callable[..., Value], *operands: Value) -> Value:
    """Apply an operation that takes one register to wider `operands`, by recursive halving."""
    lane_count = operands[0].type.count
    if lane_count == _NATIVE_BYTES // 4:
        return emit_operation(*operands)

    def emit_half(first_lane: int) -> Value:
        half_mask = build_shuffle_mask(range(first_lane, first_lane + lane_count // 2))
        halves = [builder.shuffle_vector(operand, operand, half_mask) for operand in operands]
        return _emit_per_register(builder, emit_operation, *halves)

    lower_half = emit_half(0)
    upper_half = emit_half(lane_count // 2)
    return builder.shuffle_vector(lower_half, upper_half, build_shuffle_mask(range(lane_count)))


@intrinsic
def add_dots(_: TypingContext, unit: types.Array, total: Vector, left: Vector, right: Vector) -> Definition:
    """Add to each lane of `total` the dot product of that lane of `left` and `right`. For int8, `right` is unsigned."""
    element_bits = unit.dtype.bitwidth

    def emit(context: Context, builder: Builder, *values: Value) -> Value:
        _, total_value, left_value, right_value = values
        if element_bits == 32:
            name = f"fmuladd.{format_llvm_suffix(total)}"
            return call_llvm(builder, name, total_value.type, left_value, right_value, total_value)
        operands = [_as_int32(builder, value) for value in (total_value, left_value, right_value)]
        if f"int{element_bits}" in FAST_DOT_DTYPES:
            result = _emit_per_register(builder, functools.partial(_emit_x86_dot, builder, element_bits), *operands)
        else:
            result = _emit_portable_dot(builder, element_bits, *operands)
        return builder.bitcast(result, total_value.type)

    return bind_emitter(total(unit, total, total, total), emit)


@intrinsic
def convert_dots_to_floats(_: TypingContext, unit: types.Array, total: Vector) -> Definition:
    """The float32 values of an accumulator of `add_dots`."""

    def emit(context: Context, builder: Builder, _: Value, total_value: Value) -> Value:
        if unit.dtype.bitwidth == 32:
            return total_value
        return builder.sitofp(_as_int32(builder, total_value), total_value.type)

    return bind_emitter(total(unit, total), emit)


@intrinsic
def convert_floats_to_dots(_: TypingContext, floats: Vector, factor: types.Integer) -> Definition:
    """An integer accumulator for `add_dots` that holds ``floats * factor``. `floats` are integers below 2**22."""

    def emit(_: Context, builder: Builder, floats_value: Value, factor_value: Value) -> Value:
        rounding_offset = _build_constant(floats_value, _ROUNDING_OFFSET)
        shifted_bits = _as_int32(builder, builder.fadd(floats_value, rounding_offset))
        integers = builder.sub(shifted_bits, _as_int32(builder, rounding_offset))
        products = builder.mul(integers, emit_broadcast(builder, factor_value, floats.lane_count))
        return builder.bitcast(products, floats_value.type)

    return bind_emitter(floats(floats, types.int32), emit)


@intrinsic
def pack_quantized(
    _: TypingContext, unit: types.Array, packed: Vector, position: types.Integer, floats: Vector
) -> Definition:
    """Round `floats` to the element type, and insert them as element `position` of `packed`, which must be zero.

    Returns the new packed vector and the rounded floats.
    """
    element_bits = unit.dtype.bitwidth
    return_type = types.UniTuple(packed, 2)

    def emit(context: Context, builder: Builder, *values: Value) -> Value:
        _, packed_value, position_value, floats_value = values
        if element_bits == 32:
            return context.make_tuple(builder, return_type, [floats_value, floats_value])
        rounding_offset = _build_constant(floats_value, _ROUNDING_OFFSET)
        shifted = builder.fadd(floats_value, rounding_offset)
        rounded = builder.fsub(shifted, rounding_offset)
        shifted_bits = _as_int32(builder, shifted)
        bit_offset = builder.trunc(builder.mul(position_value, position_value.type(element_bits)), cgutils.int32_t)
        bit_offsets = emit_broadcast(builder, bit_offset, packed.lane_count)
        elements = builder.and_(shifted_bits, _build_constant(shifted_bits, (1 << element_bits) - 1))
        elements = builder.shl(elements, bit_offsets)
        result = builder.bitcast(builder.or_(_as_int32(builder, packed_value), elements), rounded.type)
        return context.make_tuple(builder, return_type, [result, rounded])

    return bind_emitter(return_type(unit, packed, types.intp, packed), emit)


@intrinsic
def flip_bits(_: TypingContext, packed: Vector, pattern: types.Integer) -> Definition:
    """The XOR of each lane of `packed` with a 32-bit `pattern`."""

    def emit(_: Context, builder: Builder, packed_value: Value, pattern_value: Value) -> Value:
        bits = _as_int32(builder, packed_value)
        flipped = builder.xor(bits, emit_broadcast(builder, pattern_value, packed.lane_count))
        return builder.bitcast(flipped, packed_value.type)

    return bind_emitter(packed(packed, types.uint32), emit)
