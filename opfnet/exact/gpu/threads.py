"""The kernel as GPU threads run it.

A warp has a workspace of 32 lanes, and each thread works on one of them as a single solve does. The threads then read
neighbouring addresses, and each of their loads is one whole transaction.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda, extending, types
from numba.core.datamodel.models import RecordModel

from opfnet.exact.kernel.entry import source_digest
from opfnet.exact.kernel.lanes import DOUBLE, INDEX, Vector
from opfnet.exact.kernel.loop import IDLE, one_round
from opfnet.exact.kernel.memory import WideRecord, Work, lane, widened
from opfnet.exact.kernel.scenario import load

WARP = 32
TAKEN, ENDED = range(2)  #: the entries of `counts`


def build_kernel() -> Callable:
    """The Python function to compile. It is launched with one warp in each block."""
    digest = source_digest()

    def kernel(
        model: Any, settings: Any, warps: Any, batch: Any, start: Any, answers: Any,
        outcomes: Any, counts: Any, n_warp: int, first: bool, rounds: int,
    ) -> None:  # fmt: skip
        w = cuda.blockIdx.x
        if w >= n_warp:
            return
        shared = Work(warps[0][w], warps[1][w], warps[2][w], warps[3][w], warps[4][w], warps[5][w])
        work = lane(shared, cuda.threadIdx.x)
        control = work.control[0]
        if first:
            control.scenario = IDLE
        for _ in range(rounds if digest else 0):
            fresh, control.fresh = False, 0.0
            if control.scenario == IDLE:
                k = cuda.atomic.add(counts, TAKEN, 1)
                fresh = k < len(outcomes)
                if fresh:
                    load(model, settings, batch, start, k, work)
            busy = control.scenario != IDLE
            # The barrier also brings a thread that has just loaded a scenario back in step with the others.
            if not cuda.syncthreads_or(int(busy)):
                break
            if busy:
                one_round(model, settings, work, own_lane(work), 1, answers, outcomes, fresh, False)
                if control.scenario == IDLE:
                    cuda.atomic.add(counts, ENDED, 1)
            cuda.syncthreads()

    return kernel


def own_lane(work: Work) -> Work:
    """A thread's view with Quads in it. This body runs only in the CUDA simulator."""
    return Work(*(records.with_quads() for records in work))  # type: ignore[attr-defined]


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
