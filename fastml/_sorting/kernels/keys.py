"""Sort keys: unsigned integers whose ascending order is the descending order of the values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature

from fastml._runtime.arrays import Array
from fastml._runtime.jit import intrinsic, kernel

# What the definition of an intrinsic returns: its signature, and the function that emits its LLVM IR.
type IntrinsicDefinition = tuple[Signature, Callable[..., ir.Value]]


def get_key_dtype(values: Array) -> type[np.unsignedinteger[Any]]:
    """The dtype of an array's sort keys."""
    return np.uint64 if values.itemsize == 8 else np.uint32


def _get_key_type(value_type: types.Number) -> types.Integer:
    return types.uint64 if value_type.bitwidth == 64 else types.uint32


def _get_zero_key(llvm_key_type: ir.IntType, value_type: types.Number) -> ir.Constant:
    """The key of the value 0: the largest key for an unsigned type, and otherwise the largest without the top bit."""
    if isinstance(value_type, types.Integer) and not value_type.signed:
        return llvm_key_type(-1)
    return llvm_key_type((1 << (llvm_key_type.width - 1)) - 1)


@intrinsic
def to_sort_key(typing_context: Context, value_type: types.Number) -> IntrinsicDefinition:
    """The key of an integer, or of a float that is not NaN. Equal values, including 0.0 and -0.0, get one key."""
    key_type = _get_key_type(value_type)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        (value,) = args
        llvm_key_type = context.get_value_type(key_type)
        zero_key = _get_zero_key(llvm_key_type, value_type)
        if isinstance(value_type, types.Integer):
            return builder.sub(zero_key, context.cast(builder, value, value_type, key_type))
        bits = builder.bitcast(value, llvm_key_type)
        magnitude = builder.and_(bits, zero_key)  # The key of zero is also the mask of all bits but the sign.
        is_negative = builder.icmp_signed("<", bits, llvm_key_type(0))
        return builder.select(is_negative, builder.add(zero_key, magnitude), builder.sub(zero_key, magnitude))

    return key_type(value_type), emit


@intrinsic
def _from_sort_key(typing_context: Context, key_type: types.Integer, array_type: types.Array) -> IntrinsicDefinition:
    """The inverse of `to_sort_key`. The result has the dtype of the second argument."""
    value_type = array_type.dtype

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        key, _ = args
        llvm_key_type = key.type
        signed_value = builder.sub(_get_zero_key(llvm_key_type, value_type), key)
        if isinstance(value_type, types.Integer):
            return context.cast(builder, signed_value, key_type, value_type)
        sign_bit = llvm_key_type(1 << (llvm_key_type.width - 1))
        negative_bits = builder.sub(sign_bit, signed_value)
        is_negative = builder.icmp_signed("<", signed_value, llvm_key_type(0))
        bits = builder.select(is_negative, negative_bits, signed_value)
        return builder.bitcast(bits, context.get_value_type(value_type))

    return value_type(key_type, array_type), emit


@intrinsic
def get_bit_length(typing_context: Context, value_type: types.Integer) -> IntrinsicDefinition:
    """As `int.bit_length`, for a value that is not negative."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        (value,) = args
        is_zero_undefined = context.get_constant(types.boolean, False)
        leading_zeros = builder.ctlz(value, is_zero_undefined)
        return builder.sub(value.type(64), leading_zeros)

    return types.intp(types.uint64), emit


@kernel
def write_keys(values: Array, keys: Array) -> None:
    """Write the sort key of each value. `values` has shape (rows,), and `keys` is at least as long."""
    for row in range(values.size):
        keys[row] = to_sort_key(values[row])


@kernel
def write_values(keys: Array, values: Array) -> None:
    """The inverse of `write_keys`. Both arrays have shape (rows,)."""
    for row in range(keys.size):
        values[row] = _from_sort_key(keys[row], values)
