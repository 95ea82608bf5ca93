"""Load vectors from arrays, and store them in arrays."""

from contextlib import AbstractContextManager
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastml._runtime.cpu import REGISTER_BYTES, VECTOR_BYTES
from fastml._runtime.emitters import Builder, Context, Definition, TypingContext, Value, bind_emitter, emit_item_pointer
from fastml._runtime.jit import intrinsic
from fastml._runtime.simd.vectors import (
    Vector,
    build_lane_indices,
    call_llvm,
    emit_broadcast,
    emit_conversion,
    emit_true_count,
    emit_vector_pointer,
    format_llvm_suffix,
)

_UNALIGNED = cgutils.int32_t(1)  # The alignment argument of LLVM's masked loads and stores.
_AVX2_WORDS = 8  # The 32-bit words in an AVX2 register.

type Branch = AbstractContextManager[None]


class _ArrayAccess(NamedTuple):
    """Emits the loads from one array. Indices are flat, and vectors have the array's dtype."""

    context: Context
    builder: Builder
    array_type: types.Array
    array: Value

    def emit_item_pointer(self, index: Value, count: Value | None = None) -> Value:
        return emit_item_pointer(self.context, self.builder, self.array_type, self.array, index, count)

    def emit_vector_pointer(self, index: Value, lane_count: int) -> Value:
        return emit_vector_pointer(self.context, self.builder, self.array_type, self.array, index, lane_count)

    def emit_remaining_count(self, index: Value) -> Value:
        """The number of items from `index` to the end of the array."""
        return self.builder.sub(self._emit_fields().nitems, index)

    def emit_gather(self, indices: list[Value]) -> Value:
        """The items at `indices`. On AMD, scalar loads are faster than the gather instructions."""
        items = self._get_llvm_type(len(indices))(None)
        for lane, index in enumerate(indices):
            item = self.builder.load(self.emit_item_pointer(index))
            items = self.builder.insert_element(items, item, cgutils.int32_t(lane))
        return items

    def emit_load(self, index: Value, lane_count: int) -> Value:
        if self.array_type.is_c_contig:
            return self.builder.load(self.emit_vector_pointer(index, lane_count), align=1)
        return self.emit_gather(self._emit_consecutive_indices(index, lane_count))

    def emit_padded_load(self, index: Value, lane_count: int) -> Value:
        builder = self.builder
        remaining_count = self.emit_remaining_count(index)
        result = cgutils.alloca_once(builder, self._get_llvm_type(lane_count))
        with _emit_if_past_end(builder, remaining_count, lane_count) as (past_end, in_bounds):
            with past_end:
                mask = _emit_prefix_mask(builder, remaining_count, lane_count)
                builder.store(self._emit_masked_load(index, lane_count, mask), result)
            with in_bounds:
                builder.store(self.emit_load(index, lane_count), result)
        return builder.load(result)

    def _emit_masked_load(self, index: Value, lane_count: int, mask: Value) -> Value:
        """Lanes outside `mask` are zero, and may be past the end of the array."""
        builder = self.builder
        fields = self._emit_fields()
        llvm_type = self._get_llvm_type(lane_count)
        zeros = llvm_type(None)
        if self.array_type.is_c_contig:
            pointer = builder.bitcast(builder.gep(fields.data, [index]), llvm_type.as_pointer())
            suffix = format_llvm_suffix(Vector(self.array_type.dtype, lane_count))
            return call_llvm(builder, f"masked.load.{suffix}.p0", llvm_type, pointer, _UNALIGNED, mask, zeros)
        safe_indices = [
            builder.select(builder.icmp_signed("<", item_index, fields.nitems), item_index, index.type(0))
            for item_index in self._emit_consecutive_indices(index, lane_count)
        ]
        return builder.select(mask, self.emit_gather(safe_indices), zeros)

    def _emit_fields(self) -> cgutils.Structure:
        return self.context.make_array(self.array_type)(self.context, self.builder, self.array)

    def _emit_consecutive_indices(self, index: Value, count: int) -> list[Value]:
        return [self.builder.add(index, index.type(lane)) for lane in range(count)]

    def _get_llvm_type(self, lane_count: int) -> ir.VectorType:
        return self.context.get_value_type(Vector(self.array_type.dtype, lane_count))


def _emit_if_past_end(
    builder: Builder, remaining_count: Value, lane_count: int
) -> AbstractContextManager[tuple[Branch, Branch]]:
    is_past_end = builder.icmp_signed("<", remaining_count, remaining_count.type(lane_count))
    branches: AbstractContextManager[tuple[Branch, Branch]] = builder.if_else(is_past_end, likely=False)
    return branches


def _emit_prefix_mask(builder: Builder, count: Value, lane_count: int) -> Value:
    """The mask of the first `count` lanes, where `count` is below `lane_count` and may be negative."""
    index_type = ir.IntType(8 if lane_count <= 128 else 16)  # The narrowest signed type that holds every lane index.
    zero = count.type(0)
    clamped_count = builder.select(builder.icmp_signed("<", count, zero), zero, count)
    limits = emit_broadcast(builder, builder.trunc(clamped_count, index_type), lane_count)
    return builder.icmp_signed("<", build_lane_indices(index_type, lane_count), limits)


@intrinsic
def load(_: TypingContext, array: types.Array, index: types.Integer) -> Definition:
    """One register at a flat `index` of a C-contiguous array or a strided column. Every lane must be in bounds."""
    vector = Vector(array.dtype)

    def emit(context: Context, builder: Builder, array_value: Value, index_value: Value) -> Value:
        return _ArrayAccess(context, builder, array, array_value).emit_load(index_value, vector.lane_count)

    return bind_emitter(vector(array, types.intp), emit)


@intrinsic
def load_as(_: TypingContext, like: Vector, array: types.Array, index: types.Integer) -> Definition:
    """As `load`, but with the lane count of `like`, and converted to its dtype."""

    def emit(context: Context, builder: Builder, _: Value, array_value: Value, index_value: Value) -> Value:
        items = _ArrayAccess(context, builder, array, array_value).emit_load(index_value, like.lane_count)
        return emit_conversion(context, builder, items, array.dtype, like.dtype)

    return bind_emitter(like(like, array, types.intp), emit)


@intrinsic
def load_padded(_: TypingContext, array: types.Array, index: types.Integer) -> Definition:
    """As `load`, but lanes past the end of the array are zero."""
    vector = Vector(array.dtype)

    def emit(context: Context, builder: Builder, array_value: Value, index_value: Value) -> Value:
        return _ArrayAccess(context, builder, array, array_value).emit_padded_load(index_value, vector.lane_count)

    return bind_emitter(vector(array, types.intp), emit)


@intrinsic
def load_padded_as(_: TypingContext, like: Vector, array: types.Array, index: types.Integer) -> Definition:
    """As `load_as`, but lanes past the end of the array are zero."""

    def emit(context: Context, builder: Builder, _: Value, array_value: Value, index_value: Value) -> Value:
        items = _ArrayAccess(context, builder, array, array_value).emit_padded_load(index_value, like.lane_count)
        return emit_conversion(context, builder, items, array.dtype, like.dtype)

    return bind_emitter(like(like, array, types.intp), emit)


@intrinsic
def gather_as(_: TypingContext, like: Vector, array: types.Array, indices: Vector) -> Definition:
    """The items at a vector of flat signed `indices`, converted to the dtype of `like`."""

    def emit(context: Context, builder: Builder, _: Value, array_value: Value, indices_value: Value) -> Value:
        scalars = [builder.extract_element(indices_value, cgutils.int32_t(lane)) for lane in range(like.lane_count)]
        wide_scalars = [builder.sext(index, cgutils.intp_t) for index in scalars]
        items = _ArrayAccess(context, builder, array, array_value).emit_gather(wide_scalars)
        return emit_conversion(context, builder, items, array.dtype, like.dtype)

    return bind_emitter(like(like, array, indices), emit)


@intrinsic
def store(_: TypingContext, array: types.Array, index: types.Integer, vector: Vector) -> Definition:
    """Write `vector` at a flat `index`, converted to the array's dtype. Every lane must be in bounds."""

    def emit(context: Context, builder: Builder, array_value: Value, index_value: Value, vector_value: Value) -> None:
        items = emit_conversion(context, builder, vector_value, vector.dtype, array.dtype)
        pointer = emit_vector_pointer(context, builder, array, array_value, index_value, vector.lane_count)
        builder.store(items, pointer, align=1)

    return bind_emitter(types.void(array, types.intp, vector), emit)


@intrinsic
def store_padded(_: TypingContext, array: types.Array, index: types.Integer, vector: Vector) -> Definition:
    """As `store`, but lanes past the end of the array are discarded."""
    masked_store = f"masked.store.{format_llvm_suffix(Vector(array.dtype, vector.lane_count))}.p0"

    def emit(context: Context, builder: Builder, array_value: Value, index_value: Value, vector_value: Value) -> None:
        access = _ArrayAccess(context, builder, array, array_value)
        items = emit_conversion(context, builder, vector_value, vector.dtype, array.dtype)
        pointer = builder.bitcast(access.emit_item_pointer(index_value, index_value.type(1)), items.type.as_pointer())
        remaining_count = access.emit_remaining_count(index_value)
        with _emit_if_past_end(builder, remaining_count, vector.lane_count) as (past_end, in_bounds):
            with past_end:
                mask = _emit_prefix_mask(builder, remaining_count, vector.lane_count)
                call_llvm(builder, masked_store, ir.VoidType(), items, pointer, _UNALIGNED, mask)
            with in_bounds:
                builder.store(items, pointer, align=1)

    return bind_emitter(types.void(array, types.intp, vector), emit)


def _build_compress_table(lane_count: int) -> bytes:
    """For each mask of `lane_count` bits, the permutation of a register's words that puts the true lanes first."""
    table = bytearray()
    for mask_bits in range(1 << lane_count):
        is_true = [mask_bits >> (word * lane_count // _AVX2_WORDS) & 1 for word in range(_AVX2_WORDS)]
        table.extend(sorted(range(_AVX2_WORDS), key=is_true.__getitem__, reverse=True))
    return bytes(table)


def _emit_avx2_compress(context: Context, builder: Builder, vector: Value, mask: Value) -> Value:
    """A register with the true lanes of `mask` first. AVX2 lacks the instruction, so a table gives a permutation."""
    lane_count = mask.type.count
    words_type = ir.VectorType(cgutils.int32_t, _AVX2_WORDS)
    permutation_type = ir.VectorType(cgutils.int8_t, _AVX2_WORDS)
    table_bytes = cgutils.make_bytearray(_build_compress_table(lane_count))
    table = context.insert_unique_const(builder.module, f"packing_orders_{lane_count}", table_bytes)
    mask_bits = builder.zext(builder.bitcast(mask, ir.IntType(lane_count)), cgutils.intp_t)
    permutation = builder.load(builder.gep(builder.bitcast(table, permutation_type.as_pointer()), [mask_bits]), align=1)
    words = builder.bitcast(vector, words_type)
    compressed = call_llvm(builder, "x86.avx2.permd", words_type, words, builder.zext(permutation, words_type))
    return builder.bitcast(compressed, vector.type)


def _emit_scalar_compress_store(access: _ArrayAccess, index: Value, items: Value, mask: Value) -> Value:
    """Store every lane, but advance `index` only after a true one, which needs no branch. Returns the final index."""
    builder = access.builder
    for lane in map(cgutils.int32_t, range(items.type.count)):
        builder.store(builder.extract_element(items, lane), access.emit_item_pointer(index))
        index = builder.add(index, builder.zext(builder.extract_element(mask, lane), index.type))
    return index


@intrinsic
def store_where(_: TypingContext, array: types.Array, index: types.Integer, vector: Vector, mask: Vector) -> Definition:
    """Write the true lanes of `mask` contiguously, and return the index after them. All lanes must be in bounds."""
    stored_type = Vector(array.dtype, vector.lane_count)
    is_avx2_register = VECTOR_BYTES == 32 <= REGISTER_BYTES and vector == Vector(vector.dtype)

    def emit(context: Context, builder: Builder, *values: Value) -> Value:
        array_value, index_value, vector_value, mask_value = values
        access = _ArrayAccess(context, builder, array, array_value)
        items = builder.trunc(vector_value, context.get_value_type(stored_type))
        pointer = access.emit_vector_pointer(index_value, vector.lane_count)
        if VECTOR_BYTES == 64:  # AVX-512 compresses in one instruction.
            name = f"experimental.vector.compress.{format_llvm_suffix(stored_type)}"
            compressed = call_llvm(builder, name, items.type, items, mask_value, items)
        elif is_avx2_register and vector.lane_count in (4, 8):
            compressed = builder.trunc(_emit_avx2_compress(context, builder, vector_value, mask_value), items.type)
        else:
            return _emit_scalar_compress_store(access, index_value, items, mask_value)
        builder.store(compressed, pointer, align=1)
        return builder.add(index_value, emit_true_count(builder, mask_value))

    return bind_emitter(types.intp(array, types.intp, vector, mask), emit)
