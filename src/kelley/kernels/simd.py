"""Eight floats at a time, for Numba kernels.

The kernels' inner loops are a few nodes long, too short for automatic vectorisation, and Numba
has no vector `exp` or `log`. LLVM maps this type to the widest registers that the CPU has.
Arithmetic mixes these vectors and plain numbers freely.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kelley.kernels.compiled import inlined

WIDTH = 8
Floats = Any

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_SELECTOR = ir.VectorType(ir.IntType(32), WIDTH)


class _FloatsType(types.Type):
    pass


_floats = _FloatsType("Floats")


@register_model(_FloatsType)
class _FloatsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _widened(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    def widen(value: Any, kind: Any) -> Any:
        if kind == _floats:
            return value
        number = context.cast(builder, value, kind, types.float64)
        first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _SELECTOR([0] * WIDTH))

    return list(map(widen, arguments, signature.args, strict=True))


def _elementwise(emit: Callable) -> Callable:
    return lambda context, builder, *call: emit(builder, *_widened(context, builder, *call))


def _define_operator(python_operators: tuple[Callable, ...], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    for function in python_operators:
        type_callable(function)(lambda _: lambda a, b: _floats if _floats in (a, b) else None)
        for kinds in ((_FloatsType,) * 2, (_FloatsType, types.Number), (types.Number, _FloatsType)):
            lower_builtin(function, *kinds)(_elementwise(emit))


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _FLOATS.as_pointer())


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _across(combine: Callable) -> Callable:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [value] = arguments
        for distance in (4, 2, 1):
            partners = _SELECTOR([element ^ distance for element in range(WIDTH)])
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, ir.IntType(32)(0))

    return generate


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Eight elements from a flat position in a C-ordered array. Bounds are not checked."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=8, typ=_FLOATS)

    return _floats(array, types.int64), generate


@intrinsic
def load_singles(_: Any, array: Any, start: Any) -> Any:
    """As `load`, from an array of 32-bit floats."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        singles = ir.VectorType(ir.FloatType(), WIDTH)
        address = builder.bitcast(_address(context, builder, *call), singles.as_pointer())
        return builder.fpext(builder.load(address, align=4, typ=singles), _FLOATS)

    return _floats(array, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Start fetching from memory. The position may lie past the array's end."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        address = builder.bitcast(_address(context, builder, *call), cgutils.voidptr_t)
        arguments = [address, *map(ir.IntType(32), (0, 3, 1))]  # to read, keep, as data
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, arguments)

    return types.none(array, types.int64), generate


@intrinsic
def read(_: Any, array: Any, start: Any) -> Any:
    """As `load` from a vector, repeating its last element where it runs out."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.make_array(signature.args[0])(context, builder, arguments[0])
        index, result = vector.nitems.type, cgutils.alloca_once(builder, _FLOATS)
        last = builder.sub(vector.nitems, index(1))
        fits = builder.icmp_signed("<=", builder.add(arguments[1], index(WIDTH - 1)), last)
        with builder.if_else(fits, likely=True) as (whole, partial):
            with whole:
                address = _address(context, builder, signature, arguments)
                builder.store(builder.load(address, align=8, typ=_FLOATS), result)
            with partial, cgutils.for_range(builder, index(WIDTH)) as loop:
                at = builder.add(arguments[1], loop.index)
                at = builder.select(builder.icmp_signed("<", at, last), at, last)
                element = builder.load(builder.gep(vector.data, [at]))
                filled = builder.insert_element(builder.load(result), element, loop.index)
                builder.store(filled, result)
        return builder.load(result)

    return _floats(array, types.int64), generate


@intrinsic
def transpose(_: Any, array: Any, start: Any) -> Any:
    """Transpose, in place, the eight-by-eight tile at a flat position."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        first = _address(context, builder, *call)
        addresses = [builder.gep(first, [ir.IntType(32)(row)]) for row in range(WIDTH)]
        rows = [builder.load(address, align=8, typ=_FLOATS) for address in addresses]
        # Each round swaps one bit of the row's number with the same bit of the element's.
        for bit in (1, 2, 4):
            rows = [
                builder.shuffle_vector(
                    rows[row & ~bit],
                    rows[row | bit],
                    _SELECTOR(
                        [WIDTH * (x & bit > 0) + (x & ~bit | row & bit) for x in range(WIDTH)]
                    ),
                )
                for row in range(WIDTH)
            ]
        for row, address in zip(rows, addresses, strict=True):
            builder.store(row, address, align=8)

    return types.none(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.none(array, types.int64, _floats), generate


@intrinsic
def full(_: Any, number: Any) -> Any:
    return _floats(number), _elementwise(lambda builder, value: value)


@intrinsic
def positions(_: Any) -> Any:
    """0, 1, ..., 7."""
    return _floats(), lambda *_: _FLOATS([float(element) for element in range(WIDTH)])


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _floats(left, right), _elementwise(_larger)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    return _floats(left, right), _elementwise(_smaller)


@intrinsic
def where_above(_: Any, value: Any, limit: Any, above: Any, otherwise: Any) -> Any:
    def emit(builder: Any, value: Any, limit: Any, above: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", value, limit), above, otherwise)

    return _floats(value, limit, above, otherwise), _elementwise(emit)


def _from_llvm(name: str) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        kind, symbol = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.{name}.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), [value])

    return intrinsic(lambda _, value: (_floats(value), _elementwise(emit)))


absolute, floor, sqrt = map(_from_llvm, ("fabs", "floor", "sqrt"))


@intrinsic
def any_above(_: Any, value: Any, limit: Any) -> Any:
    def emit(builder: Any, value: Any, limit: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", value, limit), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(value, limit), _elementwise(emit)


@intrinsic
def total(_: Any, value: Any) -> Any:
    return types.float64(_floats), _across(lambda builder, left, right: builder.fadd(left, right))


@intrinsic
def largest(_: Any, value: Any) -> Any:
    return types.float64(_floats), _across(_larger)


@intrinsic
def smallest(_: Any, value: Any) -> Any:
    return types.float64(_floats), _across(_smaller)


@intrinsic
def times_power_of_two(_: Any, value: Any, power: Any) -> Any:
    def emit(builder: Any, value: Any, power: Any) -> Any:
        whole = builder.bitcast(builder.fadd(power, _FLOATS([_ROUNDER] * WIDTH)), _BITS)
        shifted = builder.shl(whole, _BITS([52] * WIDTH))
        return builder.bitcast(builder.add(builder.bitcast(value, _BITS), shifted), _FLOATS)

    return _floats(_floats, _floats), _elementwise(emit)


@intrinsic
def binary_exponent(_: Any, value: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        biased = builder.lshr(builder.bitcast(value, _BITS), _BITS([52] * WIDTH))
        narrow = builder.trunc(builder.sub(biased, _BITS([1023] * WIDTH)), _SELECTOR)
        return builder.sitofp(narrow, _FLOATS)

    return _floats(_floats), _elementwise(emit)


# Adding this leaves a float's nearest whole number in its lowest bits.
_ROUNDER = 1.5 * 2.0**52
_LOG_TWO = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(17, 0, -2))


@inlined
def exp(value: Floats) -> Floats:
    """To a relative 1e-13. Arguments are held within [-600, 700]."""
    value = minimum(700.0, maximum(-600.0, value))
    power = (value * (1 / _LOG_TWO) + _ROUNDER) - _ROUNDER
    rest = value - power * _LOG_TWO
    series = full(_EXP_SERIES[0])
    for at in range(1, len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[at]
    return times_power_of_two(series, power)


@inlined
def log(value: Floats) -> Floats:
    """For positive, finite arguments."""
    power = binary_exponent(value * math.sqrt(2.0))
    near_one = times_power_of_two(value, 0.0 - power)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = full(_ATANH_SERIES[0])
    for at in range(1, len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[at]
    return power * _LOG_TWO + series * ratio


@inlined
def logistic(value: Floats) -> Floats:
    return 1.0 / (1.0 + exp(0.0 - value))


@inlined
def log_logistic(value: Floats) -> Floats:
    return minimum(value, 0.0) - log(1.0 + exp(minimum(value, 0.0 - value)))


@inlined
def log1p(x: Floats) -> tuple[Floats, Floats]:
    """`log(1 + x)` and `x / (1 + x)`."""
    rounded = 1.0 + x
    inverse = 1.0 / rounded
    return log(rounded) + (x - (rounded - 1.0)) * inverse, x * inverse
