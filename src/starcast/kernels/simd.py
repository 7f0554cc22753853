"""A vector of float32 that Numba keeps in registers.

Numba's own vectoriser sends a running sum through memory, and stops at 256 bits. These few
operations let a kernel hold LANES floats, or NARROW, in whichever registers the processor has. A
stack is a tuple of such vectors, one for each channel; its length is fixed as a kernel compiles.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 64  # 4 registers of AVX-512, 8 of AVX2 or 16 of NEON
NARROW = 16

intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _vector(numba_type.width))  # type: ignore[no-untyped-call]


def _sources(width: int) -> tuple[Callable[..., Any], ...]:
    """The operations that make vectors of this width. The others take any width."""
    lanes, vector = _Lanes(width), _vector(width)

    @intrinsic
    def load(_: Any, matrix: Any, row: Any, start: Any) -> Any:
        """matrix[row, start : start + width], unchecked."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(
                _pointer(context, builder, signature, args, vector), align=4, typ=vector
            )

        return lanes(matrix, row, start), generate

    @intrinsic
    def splat(_: Any, number: Any) -> Any:
        """The number in every lane."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = builder.insert_element(vector(None), args[0], ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))

        return lanes(types.float32), generate

    @intrinsic
    def empty_stack(_: Any, channels: Any) -> Any:
        """Zeros, for each member of a tuple."""
        stack = types.UniTuple(lanes, len(channels))

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.get_constant_null(stack)

        return stack(channels), generate

    return load, splat, empty_stack


def _vector(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


load, splat, empty_stack = _sources(LANES)
load_narrow, splat_narrow, empty_narrow_stack = _sources(NARROW)


@intrinsic
def store(_: Any, matrix: Any, row: Any, start: Any, value: Any) -> Any:
    """matrix[row, start : start + width] = value, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _pointer(context, builder, signature, args, args[3].type), align=4)

    return types.void(matrix, row, start, value), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Start fetching what `load` would read. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = _pointer(context, builder, signature, args, _vector(16))
        for number in range(LANES // 16):
            _fetch(builder, builder.gep(first, [ir.IntType(32)(number)]))

    return types.void(matrix, row, start), generate


@intrinsic
def prefetch_at(_: Any, array: Any, place: Any) -> Any:
    """Start fetching one cache line: that of array[place], counted as if it were flat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        _fetch(builder, builder.bitcast(builder.gep(data, [args[1]]), _vector(16).as_pointer()))

    return types.void(array, types.intp), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return a(a, a, a), generate


@intrinsic
def across(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), args[0].type])
        name = f"llvm.vector.reduce.fadd.v{value.width}f32"
        add = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(add, [ir.FloatType()(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(value), generate


@intrinsic
def with_lanes(_: Any, stack: Any, place: Any, value: Any) -> Any:
    """The stack with one member replaced. Once a loop over it is unrolled, this costs nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        members = [
            builder.select(builder.icmp_signed("==", args[1], args[1].type(n)), args[2], member)
            for n, member in enumerate(cgutils.unpack_tuple(builder, args[0]))
        ]
        return context.make_tuple(builder, stack, members)

    return stack(stack, types.intp, value), generate


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    matrix_type = signature.args[0]
    matrix = context.make_array(matrix_type)(context, builder, args[0])
    index = [context.cast(builder, args[k], signature.args[k], types.intp) for k in (1, 2)]
    address = cgutils.get_item_pointer(context, builder, matrix_type, matrix, index)
    return builder.bitcast(address, to.as_pointer())


def _fetch(builder: Any, address: Any) -> None:
    integer = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, integer, integer, integer])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(fetch, [address, integer(0), integer(2), integer(1)])  # read, L2, data
