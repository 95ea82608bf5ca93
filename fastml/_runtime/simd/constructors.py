"""Create vectors. Their dtype and lane count are compile-time properties, which a prototype named `like` supplies."""

from numba import types
from numba.core import errors
from numba.core.typing import Signature

from fastml._runtime.emitters import Builder, Context, Definition, TypingContext, Value, bind_constant, bind_emitter
from fastml._runtime.jit import intrinsic, literal_intrinsic
from fastml._runtime.simd.vectors import WIDE, Vector, build_lane_indices, emit_broadcast


def _as_vector_type(like: Vector | types.Array) -> Vector:
    """An array stands for one register of its dtype."""
    return like if isinstance(like, Vector) else Vector(like.dtype)


def _bind_zeros(signature: Signature) -> Definition:
    return bind_emitter(signature, lambda context, *_: context.get_value_type(signature.return_type)(None))


@literal_intrinsic
def zeros(_: TypingContext, dtype: types.NumberClass, lane_count: types.Integer) -> Definition | None:
    """A vector of `lane_count` zeros, where `lane_count` is a constant. It serves as `like` for other widths."""
    if not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector = Vector(dtype.dtype, lane_count.literal_value)
    return _bind_zeros(vector(dtype, lane_count))


@intrinsic
def create_wide_zeros(_: TypingContext, array: types.Array) -> Definition:
    """A vector of zeros in the dtype of `array`, `WIDE` registers long."""
    vector = Vector(array.dtype, WIDE * Vector(array.dtype).lane_count)
    return _bind_zeros(vector(array))


@intrinsic
def with_dtype(_: TypingContext, like: Vector, dtype: types.NumberClass) -> Definition:
    """A vector of zeros with the lane count of `like`, in another `dtype`."""
    vector = Vector(dtype.dtype, like.lane_count)
    return _bind_zeros(vector(like, dtype))


@intrinsic
def full(_: TypingContext, like: Vector | types.Array, scalar: types.Number) -> Definition:
    """A vector of the type of `like`, with `scalar` in every lane."""
    vector = _as_vector_type(like)

    def emit(context: Context, builder: Builder, _: Value, scalar_value: Value) -> Value:
        return emit_broadcast(builder, context.cast(builder, scalar_value, scalar, vector.dtype), vector.lane_count)

    return bind_emitter(vector(like, scalar), emit)


@intrinsic
def get_lane_count(_: TypingContext, like: Vector | types.Array) -> Definition:
    """The number of lanes of a vector, or the number of an array's items that fill a register."""
    return bind_constant(types.intp(like), _as_vector_type(like).lane_count)


@intrinsic
def get_lane_indices(_: TypingContext, like: Vector | types.Array) -> Definition:
    """The vector 0, 1, 2, ... of the type of `like`."""
    vector = _as_vector_type(like)
    if isinstance(vector.dtype, types.Integer) and vector.lane_count - 1 > vector.dtype.maxval:
        raise errors.TypingError(f"the indices of {vector.lane_count} lanes do not fit {vector.dtype}")

    def emit(context: Context, *_: object) -> Value:
        return build_lane_indices(context.get_value_type(like.dtype), vector.lane_count)

    return bind_emitter(vector(like), emit)
