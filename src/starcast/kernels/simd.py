"""SIMD for Numba: vectors of float32 that stay in registers, as LLVM intrinsics.

Numba's own vectoriser sends a running sum through memory, and stops at 256 bits. These few
operations let a kernel hold LANES floats, or NARROW, in whichever registers the processor has. A
stack is a tuple of such vectors, with a length that is fixed when the kernel compiles.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

HAS_AVX_512 = "+avx512f" in get_host_cpu_features()
LANES = 64 if HAS_AVX_512 else 32  # 4 registers of AVX-512 or of AVX2, or 8 of NEON
NARROW = 16  # one cache line

_INT32 = ir.IntType(32)
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _llvm_vector(numba_type.width))  # type: ignore[no-untyped-call]


def _constructors(width: int) -> tuple[Callable[..., Any], ...]:
    """The operations that make vectors of this width. The others take any width."""
    vector = _Vector(width)
    llvm_vector = _llvm_vector(width)

    @intrinsic
    def load(_: Any, matrix: Any, row: Any, start: Any) -> Any:
        """matrix[row, start : start + width], unchecked."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _pointer(context, builder, signature, args, llvm_vector)
            return builder.load(address, align=4, typ=llvm_vector)

        return vector(matrix, row, start), generate

    @intrinsic
    def splat(_: Any, number: Any) -> Any:
        """The number in every lane."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = builder.insert_element(llvm_vector(None), args[0], _INT32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT32, width)(None))

        return vector(types.float32), generate

    @intrinsic
    def zero_stack(_: Any, channels: Any) -> Any:
        """A stack of zero vectors, as long as the tuple `channels`."""
        stack = types.UniTuple(vector, len(channels))

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.get_constant_null(stack)

        return stack(channels), generate

    return load, splat, zero_stack


def _llvm_vector(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


load, splat, zero_stack = _constructors(LANES)
load_narrow, splat_narrow, zero_stack_narrow = _constructors(NARROW)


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
        first = _pointer(context, builder, signature, args, _llvm_vector(NARROW))
        for number in range(LANES // NARROW):
            _prefetch(builder, builder.gep(first, [_INT32(number)]))

    return types.void(matrix, row, start), generate


@intrinsic
def prefetch_line(_: Any, array: Any, index: Any) -> Any:
    """Start fetching one cache line: that of array[index], counted as if it were flat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.gep(data, [args[1]])
        _prefetch(builder, builder.bitcast(address, _llvm_vector(NARROW).as_pointer()))

    return types.void(array, types.intp), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return a(a, a, a), generate


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), args[0].type])
        name = f"llvm.vector.reduce.fadd.v{value.width}f32"
        add = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(add, [ir.FloatType()(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(value), generate


@intrinsic
def with_vector(_: Any, stack: Any, index: Any, value: Any) -> Any:
    """The stack with one vector replaced. Once a loop over it is unrolled, this costs nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        members = [
            builder.select(builder.icmp_signed("==", args[1], args[1].type(n)), args[2], member)
            for n, member in enumerate(cgutils.unpack_tuple(builder, args[0]))
        ]
        return context.make_tuple(builder, stack, members)

    return stack(stack, types.intp, value), generate


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    """The address of matrix[row, start], which are the first three arguments."""
    matrix_type = signature.args[0]
    matrix = context.make_array(matrix_type)(context, builder, args[0])
    index = [context.cast(builder, args[k], signature.args[k], types.intp) for k in (1, 2)]
    address = cgutils.get_item_pointer(context, builder, matrix_type, matrix, index)
    return builder.bitcast(address, to.as_pointer())


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(fetch, [address, _INT32(0), _INT32(2), _INT32(1)])  # read, L2, data
