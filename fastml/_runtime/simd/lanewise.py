"""Arithmetic and comparisons, lane by lane."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numba import extending, types
from numba.core import utils
from numba.core.typing import Signature, templates

from fastml._runtime.emitters import Builder, Context, Definition, TypingContext, Value, bind_emitter
from fastml._runtime.jit import intrinsic
from fastml._runtime.simd.vectors import Vector, call_llvm, emit_conversion, format_llvm_suffix


class _Select(Protocol):
    def __call__[Operand](self, mask: object, if_true: Operand, if_false: Any, /) -> Operand: ...


@intrinsic
def _select(_: TypingContext, mask: types.Type, if_true: types.Type, if_false: types.Type) -> Definition:
    def emit(_: Context, builder: Builder, *operands: Value) -> Value:
        result = builder.select(*operands)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))  # Otherwise LLVM may emit a branch.
        return result

    return bind_emitter(if_true(mask, if_true, if_true), emit)


# Lane by lane, `if_true` where `mask` is true and `if_false` elsewhere. On scalars it is a branch-free conditional
# expression, which also compiles faster than `min` and `max`.
select: _Select = _select


@intrinsic
def add_in_any_order(_: TypingContext, total: types.Float, term: types.Number) -> Definition:
    """``total + term``, which LLVM may reassociate to vectorise a sum. Unlike ``fastmath``, it affects nothing else."""

    def emit(_: Context, builder: Builder, total_value: Value, term_value: Value) -> Value:
        return builder.fadd(total_value, term_value, flags=["reassoc"])

    return bind_emitter(total(total, total), emit)


def _define_unary_function(llvm_name: str, docstring: str) -> Callable[..., Any]:
    def define(_: TypingContext, vector: Vector) -> Definition:
        def emit(_: Context, builder: Builder, vector_value: Value) -> Value:
            return call_llvm(builder, f"{llvm_name}.{format_llvm_suffix(vector)}", vector_value.type, vector_value)

        return bind_emitter(vector(vector), emit)

    define.__name__ = llvm_name
    define.__doc__ = docstring
    return intrinsic(define)


sqrt = _define_unary_function("sqrt", "The square root of each lane.")
floor = _define_unary_function("floor", "Each lane rounded down to an integer.")
count_ones = _define_unary_function("ctpop", "The number of set bits in each lane.")
absolute = _define_unary_function("fabs", "The absolute value of each lane.")


@intrinsic
def fma(_: TypingContext, a: Vector, b: Vector, c: Vector) -> Definition:
    """``a * b + c``, rounded once if the CPU has a fused multiply-add."""

    def emit(_: Context, builder: Builder, a_value: Value, b_value: Value, c_value: Value) -> Value:
        return call_llvm(builder, f"fmuladd.{format_llvm_suffix(a)}", a_value.type, a_value, b_value, c_value)

    return bind_emitter(a(a, a, a), emit)


@intrinsic
def is_not_greater(_: TypingContext, left: Vector, right: Vector) -> Definition:
    """The mask of ``not left > right``. Unlike ``left <= right``, it is true where either is NaN."""

    def emit(_: Context, builder: Builder, left_value: Value, right_value: Value) -> Value:
        return builder.fcmp_unordered("<=", left_value, right_value)

    return bind_emitter(Vector(types.boolean, left.lane_count)(left, left), emit)


@intrinsic
def cast_like(_: TypingContext, like: Vector | types.Array, vector: Vector) -> Definition:
    """`vector` converted to the dtype of `like`."""

    def emit(context: Context, builder: Builder, _: Value, vector_value: Value) -> Value:
        return emit_conversion(context, builder, vector_value, vector.dtype, like.dtype)

    return bind_emitter(Vector(like.dtype, vector.lane_count)(like, vector), emit)


def _register_operator(
    operation: Callable[..., object],
    get_result_type: Callable[[Vector], Vector],
    emit: Callable[[Builder, types.Type, Value, Value], Value],
) -> None:
    """Define `operation` on two vectors of one type. `emit` receives the builder, their dtype and their values."""

    class OperatorTemplate(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, operands: Sequence[types.Type], _: object) -> Signature | None:
            if isinstance(operands[0], Vector) and operands[0] == operands[1]:
                return get_result_type(operands[0])(*operands)
            return None

    def lower_operator(_: Context, builder: Builder, signature: Signature, operands: Sequence[Value]) -> Value:
        return emit(builder, signature.args[0].dtype, *operands)

    templates.infer_global(operation)(OperatorTemplate)
    extending.lower_builtin(operation, Vector, Vector)(lower_operator)


def _define_arithmetic(operation: Callable[..., object], *, floats: str = "", integers: str = "") -> None:
    """`floats` and `integers` name the builder's method for each class of dtype that has the operation."""

    def emit(builder: Builder, dtype: types.Type, left: Value, right: Value) -> Value:
        method_name = floats if isinstance(dtype, types.Float) else integers
        return getattr(builder, method_name)(left, right)

    _register_operator(operation, lambda vector: vector, emit)


def _define_comparison(operation: Callable[..., object]) -> None:
    def emit(builder: Builder, dtype: types.Type, left: Value, right: Value) -> Value:
        if isinstance(dtype, types.Float):
            compare = builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
        return compare(utils.OPERATORS_TO_BUILTINS[operation], left, right)

    _register_operator(operation, lambda vector: Vector(types.boolean, vector.lane_count), emit)


_define_arithmetic(operator.add, floats="fadd", integers="add")
_define_arithmetic(operator.sub, floats="fsub", integers="sub")
_define_arithmetic(operator.mul, floats="fmul", integers="mul")
_define_arithmetic(operator.truediv, floats="fdiv")
_define_arithmetic(operator.and_, integers="and_")
_define_arithmetic(operator.or_, integers="or_")
_define_arithmetic(operator.xor, integers="xor")
_define_arithmetic(operator.rshift, integers="lshr")
_define_comparison(operator.lt)
_define_comparison(operator.le)
_define_comparison(operator.eq)
