"""Numbers that hold one value for each of several scenarios, and the operations on them.

Kernel code sees three kinds of number. A plain float is the same for all scenarios. A `Real` has a value for each
lane: it is a float when there is one lane and an LLVM vector otherwise. A `Quad` is four Reals, so it fills a SIMD
register even when there is one lane. Arithmetic broadcasts from the narrower kind to the wider.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, overload, register_jitable, register_model, type_callable

Real = Any
Quad = Any
Mask = Any
F = TypeVar("F", bound=Callable)

DOUBLE, INDEX = ir.DoubleType(), ir.IntType(32)
FLAGS = ("contract", "nsz")
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": set(FLAGS), "_nrt": False}


def inlined(function: F) -> F:
    """Make a function part of the kernel. It cannot allocate, and LLVM inlines it into its callers."""
    return register_jitable(forceinline=True, **OPTIONS)(function)


def method(function: F) -> F:
    """Make `function(problem, ...)` call the method of that name of `problem`, a named tuple, if it has one."""
    name = function.__name__

    @wraps(function)
    def call(problem: Any, *arguments: Any) -> Any:
        return getattr(type(problem), name, function)(problem, *arguments)

    def choose(problem: Any, *arguments: Any) -> Callable:
        return getattr(problem.instance_class, name, function)

    options: Any = {"forceinline": True, **OPTIONS}
    overload(call, jit_options=options, strict=False)(choose)
    return cast(F, call)


class Vector(types.Type):
    def __init__(self, size: int, is_mask: bool = False) -> None:
        self.size, self.is_mask = size, is_mask
        super().__init__(f"{'mask' if is_mask else 'vector'}{size}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1) if kind.is_mask else DOUBLE, kind.size))


def real_type(size: int) -> types.Type:
    return types.float64 if size == 1 else Vector(size)


def _size(*kinds: types.Type) -> int:
    return max(kind.size if isinstance(kind, Vector) else 1 for kind in kinds)


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INDEX, len(picks)), list(picks)))


def _as_vector(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    return builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, INDEX(0))


def _broadcast(context: Any, builder: Any, value: Any, kind: types.Type, size: int) -> Any:
    if isinstance(kind, types.Number):
        value = context.cast(builder, value, kind, types.float64)
    if _size(kind) == size:
        return value
    value = _as_vector(builder, value)
    return _shuffle(builder, value, value, [k % _size(kind) for k in range(size)])


def _quarters(builder: Any, value: Any) -> list[Any]:
    width = value.type.count // 4
    if width == 1:
        return [builder.extract_element(value, INDEX(k)) for k in range(4)]
    return [_shuffle(builder, value, value, range(k * width, (k + 1) * width)) for k in range(4)]


def _define(function: Callable, arity: int, result: Callable, emit: Callable, patterns: Any = None) -> None:
    """Type `function` by `result(size)` and lower it by `emit(builder, *arguments)`, all broadcast to one size."""

    def infer(*kinds: types.Type) -> types.Type | None:
        return result(_size(*kinds)) if patterns is None or _size(*kinds) > 1 else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = _size(*signature.args)
        return emit(builder, *(_broadcast(context, builder, *pair, size) for pair in zip(arguments, signature.args)))  # noqa: B905

    typers: dict[int, Any] = {1: lambda a: infer(a), 2: lambda a, b: infer(a, b), 3: lambda a, b, c: infer(a, b, c)}
    typers[4] = lambda a, b, c, d: infer(a, b, c, d)
    type_callable(function)(lambda context: typers[arity])
    for pattern in patterns or [(types.Any,) * arity]:
        lower_builtin(function, *pattern)(lower)


def _llvm(name: str) -> Callable:
    def emit(builder: Any, *values: Any) -> Any:
        kind, on_gpu = values[0].type, builder.module.triple.startswith("nvptx")
        is_vector = isinstance(kind, ir.VectorType)
        if on_gpu and is_vector:  # NVIDIA's compiler has these only in its library, and only for scalars
            result = values[0]
            for k in map(INDEX, range(kind.count)):
                result = builder.insert_element(
                    result, emit(builder, *(builder.extract_element(v, k) for v in values)), k
                )
            return result
        symbol = f"__nv_{name}" if on_gpu else f"llvm.{name}.{f'v{kind.count}' if is_vector else ''}f64"
        signature = ir.FunctionType(kind, [kind] * len(values))
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), values)

    return emit


def _mask_type(size: int) -> Vector:
    return Vector(size, is_mask=True)


_MIXED = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_operator, 2, Vector, lambda b, x, y, name=_instruction: getattr(b, name)(x, y, flags=FLAGS), _MIXED)
for _operator, _symbol in ((operator.lt, "<"), (operator.gt, ">"), (operator.ge, ">=")):
    _define(_operator, 2, _mask_type, lambda b, x, y, symbol=_symbol: b.fcmp_ordered(symbol, x, y), _MIXED)
# NVIDIA's dialect of LLVM has no fneg.
_define(operator.neg, 1, Vector, lambda b, x: b.fsub(x.type([-0.0] * x.type.count), x, flags=FLAGS), [(Vector,)])
_define(abs, 1, Vector, _llvm("fabs"), [(Vector,)])


# The Python bodies below say what each operation means for one lane; compiled code gets the instructions beneath.
def select(condition: Mask, if_true: Real, if_false: Real) -> Real:
    return np.asarray(np.where(condition, if_true, if_false))[()]


def larger(a: Real, b: Real) -> Real:
    """`b` if either is NaN."""
    return select(a > b, a, b)


def in_any_lane(condition: Mask) -> bool:
    return bool(condition)


def with_sign(magnitude: Real, sign: Real) -> Real:
    return np.copysign(magnitude, sign)


def nearest_whole(x: Real) -> Real:
    return np.rint(x)


def quad(a: Real, b: Real, c: Real, d: Real) -> Quad:
    return np.array([a, b, c, d])


def parts(x: Quad) -> tuple[Real, Real, Real, Real]:
    return x[0], x[1], x[2], x[3]


def _any(builder: Any, mask: Any) -> Any:
    if not isinstance(mask.type, ir.VectorType):
        return mask
    bits = ir.IntType(mask.type.count)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


def _join(builder: Any, *values: Any) -> Any:
    a, b, c, d = (_as_vector(builder, value) for value in values)
    half = range(2 * a.type.count)
    return _shuffle(builder, _shuffle(builder, a, b, half), _shuffle(builder, c, d, half), range(4 * a.type.count))


_define(select, 3, real_type, lambda b, condition, x, y: b.select(condition, x, y))
_define(larger, 2, real_type, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_define(in_any_lane, 1, lambda size: types.boolean, _any)
_define(with_sign, 2, real_type, _llvm("copysign"))
_define(nearest_whole, 1, real_type, _llvm("rint"))
_define(quad, 4, lambda size: Vector(4 * size), _join)
_define(
    parts,
    1,
    lambda size: types.UniTuple(real_type(size // 4), 4),
    lambda b, x: cgutils.pack_array(b, _quarters(b, x)),
)


@inlined
def total(x: Quad) -> Real:
    a, b, c, d = parts(x)
    return (a + c) + (b + d)


@inlined
def largest(x: Quad) -> Real:
    a, b, c, d = parts(x)
    return larger(larger(a, c), larger(b, d))


@inlined
def cos_sin(angle: Real) -> tuple[Real, Real]:
    """To about 1e-16, by Taylor series of a quarter of the angle and two doublings: libm has no lanes."""
    x = 0.25 * (angle - 2 * np.pi * nearest_whole(angle * (0.5 / np.pi)))
    y = x * x
    sin = 1 / 362880 + y * (-1 / 39916800 + y * (1 / 6227020800 - y * (1 / 1307674368000)))
    sin = x + x * y * (-1 / 6 + y * (1 / 120 + y * (-1 / 5040 + y * sin)))
    cos = 1 / 40320 + y * (-1 / 3628800 + y * (1 / 479001600 + y * (-1 / 87178291200 + y * (1 / 20922789888000))))
    cos = 1 + y * (-1 / 2 + y * (1 / 24 + y * (-1 / 720 + y * cos)))
    cos, sin = 1 - 2 * sin * sin, 2 * sin * cos
    return 1 - 2 * sin * sin, 2 * sin * cos
