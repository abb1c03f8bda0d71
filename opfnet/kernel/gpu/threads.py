"""The kernel as GPU threads run it.

A warp has a workspace of 32 lanes, and each thread works on one of them as a single solve does. The threads then read
neighbouring addresses, and each of their loads is one whole transaction.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda, extending, types
from numba.core.datamodel.models import RecordModel

from opfnet.kernel.control import begin
from opfnet.kernel.entry import source_digest
from opfnet.kernel.lanes import DOUBLE, INDEX, Vector
from opfnet.kernel.loop import IDLE, one_round
from opfnet.kernel.memory import WideRecord, Work, lane, widened
from opfnet.kernel.problem import load

WARP = 32
TAKEN, ENDED = range(2)  #: the entries of `counts`


def build_kernel(kind: type) -> Callable:
    """The Python function to compile for a kind of problem. It is launched with one warp in each block."""
    digest = source_digest(kind)

    def kernel(
        problem: Any, settings: Any, warps: Any, inputs: Any, outputs: Any,
        trace: Any, counts: Any, n_warp: int, first: bool, rounds: int,
    ) -> None:  # fmt: skip
        w = cuda.blockIdx.x
        if w >= n_warp:
            return
        work = lane(of_warp(warps, w), cuda.threadIdx.x)
        control = work.control[0]
        if first:
            control.scenario = IDLE
        for _ in range(rounds if digest else 0):
            fresh, control.fresh = False, 0.0
            if control.scenario == IDLE:
                k = cuda.atomic.add(counts, TAKEN, 1)
                fresh = k < len(trace.outcome)
                if fresh:
                    begin(control, k)
                    load(problem, settings, inputs, k, work)
            busy = control.scenario != IDLE
            # The barrier also brings a thread that has just loaded a scenario back in step with the others.
            if not cuda.syncthreads_or(int(busy)):
                break
            if busy:
                one_round(problem, settings, work, own_lane(work), 1, outputs, trace, fresh, False)
                if control.scenario == IDLE:
                    cuda.atomic.add(counts, ENDED, 1)
            cuda.syncthreads()

    return kernel


def of_warp(warps: Work, w: int) -> Work:
    """Row `w` of each array. This body runs only in the CUDA simulator."""
    return type(warps)(*(records[w] for records in warps))


@extending.type_callable(of_warp)
def _type_of_warp(context: Any) -> Callable:
    return lambda warps, w: types.NamedTuple([array.copy(ndim=1) for array in warps], warps.instance_class)


@extending.lower_builtin(of_warp, types.BaseNamedTuple, types.Integer)
def _lower_of_warp(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    rows = []
    for k, (kind, row) in enumerate(zip(signature.args[0], signature.return_type, strict=True)):
        pick = context.get_function(operator.getitem, row(kind, signature.args[1]))
        rows.append(pick(builder, (builder.extract_value(arguments[0], k), arguments[1])))
    return context.make_tuple(builder, signature.return_type, rows)


def own_lane(work: Work) -> Work:
    """A thread's view with Quads in it. This body runs only in the CUDA simulator."""
    return type(work)(*(records.with_quads() for records in work))


class _ThreadRecord(WideRecord):
    """One lane of a warp's record. The parts of a Quad lie a warp apart, so it is moved in four pieces."""


extending.register_model(_ThreadRecord)(RecordModel)
extending.type_callable(own_lane)(lambda context: lambda work: widened(work, 1, _ThreadRecord))
extending.lower_builtin(own_lane, types.BaseNamedTuple)(lambda context, builder, signature, arguments: arguments[0])


def _places(builder: Any, kind: _ThreadRecord, record: Any, name: str) -> list[Any]:
    """Pointers to the field's first number and to the next three."""
    floats = builder.bitcast(record, DOUBLE.as_pointer())
    return [builder.gep(floats, [INDEX(kind.offset(name) // 8 + k * WARP)], inbounds=True) for k in range(4)]


@extending.lower_getattr_generic(_ThreadRecord)
def _get(context: Any, builder: Any, kind: _ThreadRecord, record: Any, name: str) -> Any:
    field, places = kind.typeof(name), _places(builder, kind, record, name)
    if isinstance(field, types.Record):
        return builder.bitcast(places[0], context.get_value_type(field))
    if not isinstance(field, Vector):
        return builder.load(places[0])
    value = ir.Constant(context.get_value_type(field), ir.Undefined)
    for k, place in enumerate(places):
        value = builder.insert_element(value, builder.load(place), INDEX(k))
    return value


@extending.lower_setattr_generic(_ThreadRecord)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    kind = signature.args[0]
    field, places = kind.typeof(name), _places(builder, kind, arguments[0], name)
    value = context.cast(builder, arguments[1], signature.args[1], field)
    if not isinstance(field, Vector):
        builder.store(value, places[0])
        return
    for k, place in enumerate(places):
        builder.store(builder.extract_element(value, INDEX(k)), place)
