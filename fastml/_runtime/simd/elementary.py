"""Vector `exp` and `log`, within 4 ulp over the full range of float32 and float64. Numba only has scalar ones.

Each reduces its argument to a short interval by separating a power of two, and evaluates a Taylor series there.
"""

import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fastml._runtime.emitters import Builder, Context, Definition, TypingContext, Value, bind_emitter
from fastml._runtime.jit import inline, intrinsic
from fastml._runtime.simd.constructors import full
from fastml._runtime.simd.vectors import Lanes, Vector, call_llvm, format_llvm_suffix

_LN2 = Decimal(2).ln()
# The number of terms of each Taylor series, by the float's bit width. The first omitted term is under an ulp.
_EXP_TERMS = {32: 8, 64: 13}
_LOG_TERMS = {32: 4, 64: 9}
_MAX_EXPONENT_BITS = 11

# A Python number stands for a constant vector.
type Operand = Value | float


class _FloatBuilder:
    """Emits arithmetic on one type of float vector, and on its bit patterns."""

    def __init__(self, builder: Builder, vector: Vector, llvm_type: ir.VectorType) -> None:
        self._builder = builder
        self._vector = vector
        self._llvm_type = llvm_type
        self.bit_width = vector.dtype.bitwidth
        self.limits = np.finfo(f"float{self.bit_width}")
        self.exponent_bias = self.limits.maxexp - 1
        self.mantissa_bits = self.limits.nmant
        # Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
        self.rounding_offset = 1.5 * 2**self.mantissa_bits + self.exponent_bias
        # ln 2 as a sum of two floats. The first is short enough that its product with any exponent is exact.
        ln2_scale = 2 ** (self.mantissa_bits - _MAX_EXPONENT_BITS)
        self.ln2_high = round(float(_LN2) * ln2_scale) / ln2_scale
        self.ln2_low = float(_LN2 - Decimal(self.ln2_high))

    def _as_vectors(self, *operands: Operand) -> list[Value]:
        return [
            operand if isinstance(operand, ir.Value) else self._llvm_type([float(operand)] * self._llvm_type.count)
            for operand in operands
        ]

    def add(self, left: Operand, right: Operand) -> Value:
        return self._builder.fadd(*self._as_vectors(left, right))

    def subtract(self, left: Operand, right: Operand) -> Value:
        return self._builder.fsub(*self._as_vectors(left, right))

    def multiply(self, left: Operand, right: Operand) -> Value:
        return self._builder.fmul(*self._as_vectors(left, right))

    def divide(self, left: Operand, right: Operand) -> Value:
        return self._builder.fdiv(*self._as_vectors(left, right))

    def negate(self, value: Value) -> Value:
        return self._builder.fneg(value)

    def multiply_add(self, left: Operand, right: Operand, addend: Operand) -> Value:
        name = f"fmuladd.{format_llvm_suffix(self._vector)}"
        return call_llvm(self._builder, name, self._llvm_type, *self._as_vectors(left, right, addend))

    def select(self, left: Operand, comparison: str, right: Operand, if_true: Operand, if_false: Operand) -> Value:
        """The comparison is false for NaN."""
        mask = self._builder.fcmp_ordered(comparison, *self._as_vectors(left, right))
        return self._builder.select(mask, *self._as_vectors(if_true, if_false))

    def apply_to_bits(self, instruction: str, value: Value, constant: int) -> Value:
        """Apply an integer `instruction` to the bit pattern of `value` and to `constant`."""
        bits_type = ir.VectorType(ir.IntType(self.bit_width), self._llvm_type.count)
        bits = self._builder.bitcast(value, bits_type)
        result = getattr(self._builder, instruction)(bits, bits_type([constant] * bits_type.count))
        return self._builder.bitcast(result, self._llvm_type)

    def to_bits(self, constant: float) -> int:
        return int(np.array(constant, self.limits.dtype).view(f"int{self.bit_width}"))

    def multiply_by_power_of_two(self, value: Value, offset_exponent: Value) -> Value:
        """``value * 2**n``, where `offset_exponent` is the integer n plus `rounding_offset`."""
        return self.multiply(value, self.apply_to_bits("shl", offset_exponent, self.mantissa_bits))

    def evaluate_polynomial(self, x: Value, coefficients: list[float]) -> Value:
        """By Estrin's scheme, whose dependency chains are short. The constant term is added last, for accuracy."""
        terms: list[Operand] = list(coefficients[1:])
        power = x
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            pair_sums = [self.multiply_add(odd, power, even) for even, odd in pairs]
            terms = pair_sums + terms[2 * len(pair_sums) :]
            power = self.multiply(power, power)
        return self.multiply_add(terms[0], x, coefficients[0])


class _ExpFactors(NamedTuple):
    """exp(x) = 2ⁿ·exp(r), where n is an integer and |r| ≤ ln 2 / 2."""

    exp_of_remainder: Value
    exponent: Value  # n
    offset_exponent: Value  # n plus `rounding_offset`


def _emit_exp_factors(floats: _FloatBuilder, x: Value) -> _ExpFactors:
    offset_exponent = floats.multiply_add(x, 1 / math.log(2), floats.rounding_offset)
    exponent = floats.subtract(offset_exponent, floats.rounding_offset)
    remainder = floats.multiply_add(exponent, -floats.ln2_high, x)
    remainder = floats.multiply_add(exponent, -floats.ln2_low, remainder)
    coefficients = [1 / math.factorial(power) for power in range(_EXP_TERMS[floats.bit_width])]
    return _ExpFactors(floats.evaluate_polynomial(remainder, coefficients), exponent, offset_exponent)


@intrinsic
def exp(_: TypingContext, vector: Vector) -> Definition:
    """The exponential of each lane."""

    def emit(_: Context, builder: Builder, x: Value) -> Value:
        floats = _FloatBuilder(builder, vector, x.type)
        limit = (floats.exponent_bias + floats.mantissa_bits + 2) * math.log(2)  # Beyond it, exp is 0 or infinite.
        x = floats.select(x, "<", -limit, -limit, x)
        x = floats.select(x, ">", limit, limit, x)
        factors = _emit_exp_factors(floats, x)
        # 2ⁿ is applied in two halves, because the result may be subnormal or infinite.
        offset_first_half = floats.multiply_add(factors.exponent, 0.5, floats.rounding_offset)
        first_half = floats.subtract(offset_first_half, floats.rounding_offset)
        offset_second_half = floats.add(floats.subtract(factors.exponent, first_half), floats.rounding_offset)
        result = floats.multiply_by_power_of_two(factors.exp_of_remainder, offset_first_half)
        return floats.multiply_by_power_of_two(result, offset_second_half)

    return bind_emitter(vector(vector), emit)


@intrinsic
def exp_in_range(_: TypingContext, vector: Vector) -> Definition:
    """As `exp` in two thirds of the instructions, for lanes that are NaN or within ±87 (float32) or ±708 (float64)."""

    def emit(_: Context, builder: Builder, x: Value) -> Value:
        floats = _FloatBuilder(builder, vector, x.type)
        factors = _emit_exp_factors(floats, x)
        return floats.multiply_by_power_of_two(factors.exp_of_remainder, factors.offset_exponent)

    return bind_emitter(vector(vector), emit)


def _emit_log_of_normal(floats: _FloatBuilder, x: Value, exponent_offset: Operand) -> Value:
    """log(2ⁿ·m) = n·ln 2 + 2·atanh(s), where √½ ≤ m < √2 and s = (m - 1) / (m + 1).

    `x` is positive and normal. `exponent_offset` is its exponent bias plus ``2**mantissa_bits``.
    """
    min_mantissa_bits = floats.to_bits(math.sqrt(0.5))
    shifted = floats.apply_to_bits("add", x, floats.to_bits(1) - min_mantissa_bits)
    # As the low bits of 2**mantissa_bits, the exponent field becomes a float without a conversion instruction.
    exponent_field = floats.apply_to_bits("lshr", shifted, floats.mantissa_bits)
    offset_exponent = floats.apply_to_bits("or_", exponent_field, floats.to_bits(2.0**floats.mantissa_bits))
    exponent = floats.subtract(offset_exponent, exponent_offset)
    mantissa_field = floats.apply_to_bits("and_", shifted, (1 << floats.mantissa_bits) - 1)
    mantissa = floats.apply_to_bits("add", mantissa_field, min_mantissa_bits)

    mantissa_minus_one = floats.subtract(mantissa, 1)
    ratio = floats.divide(mantissa_minus_one, floats.add(mantissa, 1))
    squared_ratio = floats.multiply(ratio, ratio)
    coefficients = [2 / (2 * power + 3) for power in range(_LOG_TERMS[floats.bit_width])]
    series_tail = floats.evaluate_polynomial(squared_ratio, coefficients)
    # Since 2s = (m - 1)(1 - s), the exact m - 1 is the leading term, and the rounding of s only affects a small one.
    correction = floats.multiply_add(squared_ratio, series_tail, floats.negate(mantissa_minus_one))
    result = floats.multiply_add(ratio, correction, mantissa_minus_one)
    result = floats.multiply_add(exponent, floats.ln2_low, result)
    return floats.multiply_add(exponent, floats.ln2_high, result)


@intrinsic
def log(_: TypingContext, vector: Vector) -> Definition:
    """The natural logarithm of each lane."""

    def emit(_: Context, builder: Builder, x: Value) -> Value:
        floats = _FloatBuilder(builder, vector, x.type)
        scale = 2.0**floats.mantissa_bits  # Multiplying by it makes any subnormal normal.
        normal_offset = scale + floats.exponent_bias
        min_normal = floats.limits.tiny
        normal = floats.select(x, "<", min_normal, floats.multiply(x, scale), x)
        exponent_offset = floats.select(x, "<", min_normal, normal_offset + floats.mantissa_bits, normal_offset)
        result = _emit_log_of_normal(floats, normal, exponent_offset)
        result_if_not_positive = floats.select(x, "==", 0, -math.inf, math.nan)
        result = floats.select(x, ">", 0, result, result_if_not_positive)
        return floats.select(x, "==", math.inf, x, result)

    return bind_emitter(vector(vector), emit)


@intrinsic
def log_in_range(_: TypingContext, vector: Vector) -> Definition:
    """As `log` in two thirds of the instructions, for lanes that are positive, finite and not subnormal."""

    def emit(_: Context, builder: Builder, x: Value) -> Value:
        floats = _FloatBuilder(builder, vector, x.type)
        return _emit_log_of_normal(floats, x, 2.0**floats.mantissa_bits + floats.exponent_bias)

    return bind_emitter(vector(vector), emit)


@inline
def log_of_sum(first: Lanes, second: Lanes) -> Lanes:
    """log(first + second), corrected for the sum's rounding error. `first` is 0, or it is 1 and |second| ≤ 1."""
    total = first + second
    log_of_total: Lanes = log(total)
    return log_of_total + (second - (total - first))


@inline
def negate(vector: Lanes) -> Lanes:
    """``0 - vector``, so zero stays positive."""
    zero: Lanes = full(vector, 0)
    return zero - vector
