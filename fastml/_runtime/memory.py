"""Operations on raw memory that Numba lacks or compiles slowly."""

from collections.abc import Iterator

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from fastml._runtime.emitters import (
    Builder,
    Context,
    Definition,
    TypingContext,
    Value,
    bind_constant,
    bind_emitter,
    emit_item_pointer,
)
from fastml._runtime.jit import intrinsic

# The arguments of `llvm.prefetch` after the address: a read, into every cache level, of data and not instructions.
_PREFETCH_FLAGS = (0, 3, 1)


def _get_item_bytes(context: Context, array_type: types.Array) -> int:
    return int(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))


def _emit_span(
    context: Context, builder: Builder, array_type: types.Array, array: Value, start: Value, length: Value
) -> Value:
    """A one-dimensional view of `length` items from the flat index `start`."""
    item_bytes = length.type(_get_item_bytes(context, array_type))
    span = context.make_array(array_type.copy(ndim=1))(context, builder)
    if array_type.is_c_contig:
        pointer = emit_item_pointer(context, builder, array_type, array, start, length)
        strides = [item_bytes]
    else:
        pointer = emit_item_pointer(context, builder, array_type, array, start)
        strides = context.make_array(array_type)(context, builder, array).strides
    populate_array(span, pointer, [length], strides, item_bytes, None)
    return span._getvalue()


@intrinsic
def get_span(_: TypingContext, array: types.Array, start: types.Integer, length: types.Integer) -> Definition:
    """``array.ravel()[start : start + length]``, without clipping the bounds, which is slow for short segments."""

    def emit(context: Context, builder: Builder, array_value: Value, start_value: Value, length_value: Value) -> Value:
        return _emit_span(context, builder, array, array_value, start_value, length_value)

    return bind_emitter(array.copy(ndim=1)(array, types.intp, types.intp), emit)


@intrinsic
def get_segment(_: TypingContext, array: types.Array, offsets: types.Array, index: types.Integer) -> Definition:
    """``array[offsets[index] : offsets[index + 1]]``, without clipping the bounds."""

    def emit(context: Context, builder: Builder, array_value: Value, offsets_value: Value, index_value: Value) -> Value:
        pointer = emit_item_pointer(context, builder, offsets, offsets_value, index_value, index_value.type(2))

        def emit_bound(position: int) -> Value:
            bound = builder.load(cgutils.gep(builder, pointer, position))
            return context.cast(builder, bound, offsets.dtype, types.intp)

        start = emit_bound(0)
        stop = emit_bound(1)
        return _emit_span(context, builder, array, array_value, start, builder.sub(stop, start))

    return bind_emitter(array(array, offsets, types.intp), emit)


def _emit_row_pointers(
    context: Context, builder: Builder, column_types: types.BaseTuple, columns: Value, row: Value, count: Value
) -> Iterator[Value]:
    """For each of a tuple of `columns`, a pointer to `count` items from `row`."""
    for column_type, column in zip(column_types, cgutils.unpack_tuple(builder, columns), strict=True):
        yield emit_item_pointer(context, builder, column_type, column, row, count)


@intrinsic
def copy_rows(
    _: TypingContext,
    sources: types.BaseTuple,
    source_row: types.Integer,
    targets: types.BaseTuple,
    target_row: types.Integer,
    count: types.Integer,
) -> Definition | None:
    """Copy `count` rows between two tuples of columns that match in dtype and do not overlap."""
    if [column.dtype for column in sources] != [column.dtype for column in targets]:
        return None

    def emit(context: Context, builder: Builder, *values: Value) -> None:
        sources_value, source_row_value, targets_value, target_row_value, count_value = values
        source_pointers = _emit_row_pointers(context, builder, sources, sources_value, source_row_value, count_value)
        target_pointers = _emit_row_pointers(context, builder, targets, targets_value, target_row_value, count_value)
        for column_type, source, target in zip(sources, source_pointers, target_pointers, strict=True):
            cgutils.raw_memcpy(builder, target, source, count_value, _get_item_bytes(context, column_type))

    return bind_emitter(types.void(sources, types.intp, targets, types.intp, types.intp), emit)


@intrinsic
def fill_zeros(_: TypingContext, array: types.Array, count: types.Integer) -> Definition:
    """Zero the first `count` items of `array`."""

    def emit(context: Context, builder: Builder, array_value: Value, count_value: Value) -> None:
        pointer = emit_item_pointer(context, builder, array, array_value, count_value.type(0), count_value)
        byte_count = builder.mul(count_value, count_value.type(array.dtype.bitwidth // 8))
        cgutils.memset(builder, pointer, byte_count, 0)

    return bind_emitter(types.void(array, types.intp), emit)


@intrinsic
def prefetch(_: TypingContext, columns: types.BaseTuple, row: types.Integer) -> Definition:
    """Prefetch the cache line that holds `row` in each of a tuple of `columns`. `row` may be out of bounds."""

    def emit(context: Context, builder: Builder, columns_value: Value, row_value: Value) -> None:
        flags = [cgutils.int32_t(flag) for flag in _PREFETCH_FLAGS]
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(flag.type for flag in flags)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for pointer in _emit_row_pointers(context, builder, columns, columns_value, row_value, row_value.type(0)):
            builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), *flags])

    return bind_emitter(types.void(columns, types.intp), emit)


@intrinsic
def load_byte(_: TypingContext, flags: types.Array, index: types.Integer) -> Definition:
    """The boolean ``flags[index]`` as 1 or 0. Converting the boolean itself to a float compiles to a branch."""

    def emit(context: Context, builder: Builder, flags_value: Value, index_value: Value) -> Value:
        return builder.load(emit_item_pointer(context, builder, flags, flags_value, index_value))

    return bind_emitter(types.uint8(flags, types.intp), emit)


@intrinsic
def get_item_bits(_: TypingContext, array: types.Array) -> Definition:
    """The bit width of the array's items, as an unsigned constant; ``itemsize`` is only known at run time."""
    return bind_constant(types.uint64(array), array.dtype.bitwidth)
