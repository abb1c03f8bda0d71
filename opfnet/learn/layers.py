"""The network's layers without torch: single-precision products on the calling thread.

BLAS would start threads of its own under ours, and would round a scenario differently in each size of chunk.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from opfnet.grid.tables import Array
from opfnet.kernel.memory import intrinsic
from opfnet.learn.encoding import exponential
from opfnet.support.compiling import cached

WIDTH = 8  #: floats in a register
ROWS, COLUMNS = 3, 4  #: of a tile, whose sums and factors fill the 16 registers
BLOCK = 16 * ROWS  #: scenarios that stay in the cache while the weights pass by


class Layers:
    """The weights of a `Surrogate`, padded with zeros to whole registers."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        names = [*(f"layers.{k}" for k in range(len(weights) // 2 - 1)), "head"]
        self.shapes = {name: weights[f"{name}.weight"].shape for name in names}
        self.hidden = tuple(self.shapes[name][0] for name in names[:-1])
        self.padded = [(_zeros(*map(_whole, shape)), _zeros(1, _whole(shape[0]))[0]) for shape in self.shapes.values()]
        for key, values in self.weights().items():
            values[:] = weights[key]

    def weights(self) -> dict[str, Array]:
        """Views, named as torch names them."""
        views: dict[str, Array] = {}
        for (name, (n_out, n_in)), (weight, bias) in zip(self.shapes.items(), self.padded, strict=True):
            views |= {f"{name}.weight": weight[:n_out, :n_in], f"{name}.bias": bias[:n_out]}
        return views

    def __call__(self, features: Array) -> Array:
        """The head's outputs, followed by padding."""
        *layers, head = self.padded
        n, n_feature = features.shape
        seen = hidden = np.zeros((n, head[0].shape[1] + WIDTH), np.float32)
        seen[:, :n_feature] = features
        for k, (weight, bias) in enumerate(layers, 1):
            out, first = (seen, n_feature) if k == len(layers) else (np.empty((n, len(bias)), np.float32), 0)
            # The first layer's padding reads the place of the last one's outputs, so one layer cannot be both.
            _layer(hidden.copy() if hidden is out else hidden, weight, bias, out, first, True)
            hidden = out
        outputs = np.empty((n, len(head[1])), np.float32)
        _layer(seen, *head, outputs, 0, False)
        return outputs


def _whole(size: int) -> int:
    return -(-size // WIDTH) * WIDTH


def _zeros(rows: int, columns: int) -> Array:
    """Aligned, so that no register's load straddles two cache lines."""
    raw = np.zeros(rows * columns + WIDTH, np.float32)
    return np.ndarray((rows, columns), np.float32, raw, -raw.ctypes.data % (4 * WIDTH))


@cached
def _layer(inputs: Array, weight: Array, bias: Array, out: Array, first: int, is_hidden: bool) -> None:
    """Write inputs·weightᵀ + bias, through SiLU if `is_hidden`, to the columns of `out` from `first` on."""
    for begin in range(0, len(inputs), BLOCK):
        last = min(begin + BLOCK, len(inputs)) - 1
        for column in range(0, len(bias), COLUMNS):
            for k in range(begin, last + 1, ROWS):
                _tile(inputs, weight, bias, out, (k, min(k + 1, last), min(k + 2, last)), column, first)
        for k in range(begin, last + 1 if is_hidden else 0):
            values = out[k, first : first + len(bias)]
            for j in range(len(values)):
                values[j] /= 1 + exponential(-values[j])


@intrinsic
def _tile(_: Any, inputs: Any, weight: Any, bias: Any, out: Any, rows: Any, column: Any, first: Any) -> Any:
    """`COLUMNS` outputs for each of `rows`. LLVM's own vectoriser would not keep all their sums in registers."""
    register, result = (ir.VectorType(ir.FloatType(), size) for size in (WIDTH, COLUMNS))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [context.make_array(signature.args[k])(context, builder, arguments[k]) for k in range(4)]
        scenarios, output = cgutils.unpack_tuple(builder, arguments[4]), arguments[5]

        def address(which: int, vector: Any, *index: Any) -> Any:
            pointer = cgutils.get_item_pointer(context, builder, signature.args[which], arrays[which], index)
            return builder.bitcast(pointer, vector.as_pointer())

        sums = [[cgutils.alloca_once_value(builder, register(None)) for _ in range(COLUMNS)] for _ in scenarios]
        intp, depth = output.type, builder.extract_value(arrays[1].shape, 1)
        with cgutils.for_range_slice(builder, intp(0), depth, intp(WIDTH)) as (at, _):
            factors = [builder.load(address(0, register, k, at), align=4) for k in scenarios]
            for j in range(COLUMNS):
                weights = builder.load(address(1, register, builder.add(output, intp(j)), at), align=4)
                for factor, row in zip(factors, sums, strict=True):
                    product = builder.fmul(factor, weights, flags=["contract"])
                    builder.store(builder.fadd(builder.load(row[j]), product, flags=["contract"]), row[j])
        for k, row in zip(scenarios, sums, strict=True):
            biased = builder.fadd(_totals(builder, row), builder.load(address(2, result, output), align=4))
            builder.store(biased, address(3, result, k, builder.add(output, arguments[6])), align=4)

    return types.none(inputs, weight, bias, out, rows, types.intp, types.intp), emit


def _totals(builder: Any, sums: list[Any]) -> Any:
    """The totals of four registers, side by side."""

    def folded(a: Any, b: Any, picks: list[int], apart: int) -> Any:
        masks = (ir.VectorType(ir.IntType(32), len(picks))([k + shift for k in picks]) for shift in (0, apart))
        return builder.fadd(*(builder.shuffle_vector(a, b, mask) for mask in masks))

    a, b, c, d = map(builder.load, sums)
    pairs = [0, 2, 8, 10, 4, 6, 12, 14]
    halves = folded(folded(a, b, pairs, 1), folded(c, d, pairs, 1), pairs, 1)
    return folded(halves, halves, [0, 1, 2, 3], 4)
