"""Types and helpers for intrinsics: functions that emit LLVM IR into the kernel that calls them.

An intrinsic has two stages. Its outer function receives the Numba *types* of the arguments and chooses a signature.
Its inner `emit` function receives their LLVM *values*, here named with the suffix ``_value``, and emits the code.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import base, cgutils, typing

type TypingContext = typing.Context
type Context = base.BaseContext
type Builder = ir.IRBuilder
type Value = ir.Value
type Emitter = Callable[[Context, Builder, typing.Signature, Sequence[Value]], Value | None]
type Definition = tuple[typing.Signature, Emitter]


def bind_emitter(signature: typing.Signature, emit: Callable[..., Value | None]) -> Definition:
    """The result of an intrinsic's outer function. Numba will call ``emit(context, builder, *argument_values)``."""
    return signature, lambda context, builder, _, argument_values: emit(context, builder, *argument_values)


def bind_constant(signature: typing.Signature, constant: int) -> Definition:
    """The definition of an intrinsic that returns a compile-time `constant`."""
    return bind_emitter(signature, lambda context, *_: context.get_constant(signature.return_type, constant))


def emit_item_pointer(
    context: Context, builder: Builder, array_type: types.Array, array: Value, index: Value, count: Value | None = None
) -> Value:
    """A pointer to `count` items at a flat `index`, which is checked if Numba's bounds checks are enabled.

    For a strided column, `count` must be None, which means one item.
    """
    if not array_type.is_c_contig and (array_type.ndim > 1 or count is not None):
        raise TypeError(f"the items of {array_type} are not contiguous")
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        _emit_bounds_check(context, builder, index, index.type(1) if count is None else count, fields)
    if array_type.is_c_contig:
        return builder.gep(fields.data, [index])
    byte_offset = builder.mul(index, builder.extract_value(fields.strides, 0))
    byte_pointer = builder.gep(builder.bitcast(fields.data, cgutils.voidptr_t), [byte_offset])
    return builder.bitcast(byte_pointer, fields.data.type)


def _emit_bounds_check(
    context: Context, builder: Builder, index: Value, count: Value, fields: cgutils.Structure
) -> None:
    with builder.if_then(builder.icmp_signed(">", count, index.type(0))):
        last_index = builder.add(index, builder.sub(count, index.type(1)))
        cgutils.do_boundscheck(context, builder, index, fields.nitems)
        cgutils.do_boundscheck(context, builder, last_index, fields.nitems)
