"""The vector type, and the emitters of LLVM IR that the vector operations share."""

from collections.abc import Iterable
from typing import Protocol

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager

from fastml._runtime.cpu import FEATURES, REGISTERS, VECTOR_BYTES
from fastml._runtime.emitters import Builder, Context, Value, emit_item_pointer

LANES = VECTOR_BYTES // 4  # The float32 lanes of a register.
# The registers in a wide vector. Four wide accumulators fill half of the registers, and hide the latency of addition.
WIDE = REGISTERS // 8
# The approximate throughput of `count_ones`. Without a popcount instruction, it looks up each half byte in a table.
BITS_PER_CYCLE = 512 if "+avx512vpopcntdq" in FEATURES else 3 * VECTOR_BYTES


class Lanes(Protocol):
    """A value of the type `Vector`, as the source of a kernel sees it. Its operators work lane by lane."""

    def __add__(self, other: Lanes, /) -> Lanes: ...
    def __sub__(self, other: Lanes, /) -> Lanes: ...
    def __mul__(self, other: Lanes, /) -> Lanes: ...
    def __truediv__(self, other: Lanes, /) -> Lanes: ...
    def __and__(self, other: Lanes, /) -> Lanes: ...
    def __or__(self, other: Lanes, /) -> Lanes: ...
    def __xor__(self, other: Lanes, /) -> Lanes: ...
    def __lshift__(self, other: Lanes, /) -> Lanes: ...
    def __rshift__(self, other: Lanes, /) -> Lanes: ...
    def __lt__(self, other: Lanes, /) -> Lanes: ...
    def __le__(self, other: Lanes, /) -> Lanes: ...
    def __gt__(self, other: Lanes, /) -> Lanes: ...
    def __ge__(self, other: Lanes, /) -> Lanes: ...


class Vector(types.Type):  # type: ignore[misc]
    """The Numba type of `lane_count` values of one dtype, by default one register. A mask is a vector of booleans.

    A vector may be wider than a register; LLVM then keeps it in several.
    """

    def __init__(self, dtype: types.Type, lane_count: int | None = None) -> None:
        self.dtype = dtype
        self.lane_count: int = lane_count or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lane_count})")


class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: DataModelManager, vector: Vector) -> None:
        element_type = models.lookup(vector.dtype).get_value_type()
        super().__init__(models, vector, ir.VectorType(element_type, vector.lane_count))


extending.register_model(Vector)(_VectorModel)


def format_llvm_suffix(vector: Vector) -> str:
    """The name of a vector type within the name of an LLVM intrinsic, such as ``v8f32``."""
    letter = "f" if isinstance(vector.dtype, types.Float) else "i"
    return f"v{vector.lane_count}{letter}{vector.dtype.bitwidth}"


def build_lane_indices(element_type: ir.Type, lane_count: int) -> Value:
    """The constant vector 0, 1, 2, ..."""
    return ir.VectorType(element_type, lane_count)(list(range(lane_count)))


def build_shuffle_mask(source_lanes: Iterable[int]) -> Value:
    """The constant for `shuffle_vector`. The lanes of its second operand are indexed after those of its first."""
    indices = list(source_lanes)
    return ir.VectorType(cgutils.int32_t, len(indices))(indices)


def emit_vector_pointer(
    context: Context, builder: Builder, array_type: types.Array, array: Value, index: Value, lane_count: int
) -> Value:
    """A pointer to the vector of `lane_count` items at a flat `index`."""
    pointer = emit_item_pointer(context, builder, array_type, array, index, index.type(lane_count))
    return builder.bitcast(pointer, ir.VectorType(context.get_value_type(array_type.dtype), lane_count).as_pointer())


def call_llvm(builder: Builder, name: str, return_type: ir.Type, *operands: Value) -> Value:
    """Emit a call to the LLVM intrinsic ``llvm.{name}``."""
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), operands)


def emit_broadcast(builder: Builder, scalar: Value, lane_count: int) -> Value:
    """A vector with `scalar` in every lane."""
    first_lane = builder.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(cgutils.int32_t, lane_count)(None))


def emit_true_count(builder: Builder, mask: Value) -> Value:
    """The number of true lanes in `mask`."""
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    if mask.type.count > cgutils.intp_t.width:
        return builder.trunc(builder.ctpop(bits), cgutils.intp_t)
    return builder.ctpop(builder.zext(bits, cgutils.intp_t))


def emit_conversion(context: Context, builder: Builder, vector: Value, source: types.Type, target: types.Type) -> Value:
    """`vector` converted from the dtype `source` to `target`. Integers wrap; a float must fit an integer `target`."""
    if source == target:
        return vector
    is_widening = source.bitwidth < target.bitwidth
    if isinstance(source, types.Float) and isinstance(target, types.Integer):
        convert = builder.fptosi
    elif isinstance(source, types.Float):
        convert = builder.fpext if is_widening else builder.fptrunc
    elif isinstance(target, types.Float):
        convert = builder.sitofp if source.signed else builder.uitofp
    elif is_widening:
        convert = builder.sext if source.signed else builder.zext
    else:
        convert = builder.trunc
    return convert(vector, ir.VectorType(context.get_value_type(target), vector.type.count))
