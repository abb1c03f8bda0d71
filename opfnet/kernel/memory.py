"""The workspace: arrays of records in which each field holds its lanes side by side.

numpy sees lane 0, as structured arrays with gaps. In compiled code `lane` moves that view to another lane,
and `all_lanes` retypes it so that each field is a Real or a Quad.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numba import extending, types
from numba.core.datamodel.models import RecordModel

from opfnet.kernel.lanes import Vector, real_type

intrinsic: Any = extending.intrinsic  # callers pass no typing context, whatever its annotations say
Record = Any
Work = Any  #: a problem's named tuple of record arrays
Layout = tuple[Any, ...]  # each entry is the name of a Real, or (name, layout)

#: The unknowns of a node, and the prices of its two balances. `.all` is the four as a Quad.
FOUR: Layout = ("u", "v", "p", "q")
#: A 4x4 block of the KKT matrix, by columns.
BLOCK: Layout = tuple((name, FOUR) for name in FOUR)
#: An inequality h <= 0 with its slack s and dual z, their steps, and 1 / (s + PROXIMAL·z).
LIMIT: Layout = ("h", "s", "z", "ds", "dz", "inverse")
RANGE: Layout = (("low", LIMIT), ("high", LIMIT))
#: Four limits as one, whose fields are Quads. Each node has them on its prices, if balances are elastic.
QUAD: Layout = ("first", "second", "third", "fourth")
FOUR_LIMITS: Layout = tuple((name, QUAD) for name in LIMIT)

#: A problem may add fields of its own to a node.
NODE: Layout = (
    ("x", FOUR), ("residual", FOUR), ("step", FOUR), ("pivots", FOUR),
    "u_free", "v_free", "v_min", "v_max", *RANGE,
)  # fmt: skip
UNIT: Layout = (
    "x", "step", "residual", "inverse", "lower", "upper", "free", "constant", "linear", "quadratic", "q", *RANGE
)  # fmt: skip
CONTROL: Layout = (
    "scenario", "iterations", "rounds", "fresh", "cost_scale",
    "gap", "primal", "dual", "price", "turnover", "elastic", "unexplained", "negative",
    "primal_step", "dual_step", "affine", "target", "damping", "shift", "last_shift", "length", "barrier",
    "rejected", "best", "best_at", "mean", "dormant", "curb", "is_elastic",
)  # fmt: skip


def allocate(layouts: Work, sizes: tuple[int, ...], width: int) -> Work:
    """A zeroed workspace with `sizes` records in its arrays, aligned for vector loads."""
    arrays = []
    for size, layout in zip(sizes, layouts, strict=True):
        dtype = record_dtype(layout, width)
        raw = np.zeros(size * dtype.itemsize + ALIGNMENT, np.uint8)
        arrays.append(np.ndarray(size, dtype, raw, -raw.ctypes.data % ALIGNMENT))
    return type(layouts)(*arrays)


ALIGNMENT = 256


@cache
def record_dtype(layout: Layout, width: int) -> np.dtype:
    names, formats, offsets, size = [], [], [], 0
    for entry in layout:
        name, kind = (entry, np.dtype(float)) if isinstance(entry, str) else (entry[0], record_dtype(entry[1], width))
        names.append(name)
        formats.append(kind)
        offsets.append(size)
        size += 8 * width if isinstance(entry, str) else kind.itemsize
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size}, align=True)


class WideRecord(types.Record):
    """A record of vectors, which numpy knows only as bytes."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


extending.register_model(WideRecord)(RecordModel)


def widened(work: Any, width: int, record: type = WideRecord) -> types.Type:
    """The type of a workspace whose fields are Reals and Quads of `width` lanes."""

    def widen(kind: types.Type) -> types.Type:
        if not isinstance(kind, types.Record):
            return real_type(width)
        names = tuple(name for name, _ in kind.members)
        if names == QUAD:
            return Vector(4 * width)
        fields = [(name, {"type": widen(inner), "offset": kind.offset(name)}) for name, inner in kind.members]
        if names == FOUR and kind.typeof("u") == types.float64:
            fields.append(("all", {"type": Vector(4 * width), "offset": 0}))
        return record(fields, kind.size, aligned=False)

    return types.NamedTuple([array.copy(dtype=widen(array.dtype)) for array in work], work.instance_class)


def _width(work: Any) -> int:
    return work[work.fields.index("control")].dtype.size // (8 * len(CONTROL))


@intrinsic
def count_lanes(_: Any, work: Any) -> Any:
    return types.intp(work), lambda context, *_: context.get_constant(types.intp, _width(work))


@intrinsic
def all_lanes(_: Any, work: Any) -> Any:
    return widened(work, _width(work))(work), lambda context, builder, signature, arguments: arguments[0]


def lane(work: Work, index: int) -> Work:
    """The view `index` lanes further on. This body runs only in the CUDA simulator, whose arrays can move."""
    return type(work)(*(records.moved(index) for records in work))


extending.type_callable(lane)(lambda context: lambda work, index: work)


@extending.lower_builtin(lane, types.BaseNamedTuple, types.Integer)
def _lower_lane(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    work, shifted = signature.args[0], []
    for k, kind in enumerate(work):
        array = context.make_array(kind)(context, builder, builder.extract_value(arguments[0], k))
        as_floats = builder.bitcast(array.data, context.get_data_type(types.float64).as_pointer())
        array.data = builder.bitcast(builder.gep(as_floats, [arguments[1]]), array.data.type)
        shifted.append(array._getvalue())
    return context.make_tuple(builder, work, shifted)
