"""Every method and all that the rest of the package knows of it. Its code is imported when it is first used."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from opfnet.support.errors import require_choice

if TYPE_CHECKING:
    from opfnet.grid.answers import Answers, Point
    from opfnet.grid.batch import Batch
    from opfnet.grid.case import Case

CONIC_CHUNK = 8

#: Fills blank answers for a batch. The point is a start, a base point or a prediction, in one row or one for each.
Engine = Callable[["Batch", "Answers", "Point | None"], None]


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    label: str  #: what it is, in a few words
    engine: Callable[..., Engine]  #: of the method's name, the case, the number of scenarios, and the options
    status: str = "approximate"  #: of an answer; or "optimal" or "bound"
    options: tuple[str, ...] = ()
    takes_start: bool = False
    needs_base: bool = False  #: it works around a point, and may do so in rounds
    needs_model: bool = False
    trusts_predictions: bool = False  #: its engine is told if a start is `predicted`, and then stays nearer to it
    is_own_problem: bool = False  #: it does not model the AC problem, so its verdicts are its own
    is_extensible: bool = False  #: `formulate` takes it
    explains: bool = False  #: it says what an infeasible scenario cannot serve
    chunk: int | None = None  #: scenarios in one; None for as many as suit the kernel
    is_threaded: bool = True  #: several chunks can be solved at once in one process
    runs_on_gpu: bool = False

    @property
    def is_exact(self) -> bool:
        return self.status == "optimal"

    @property
    def is_bound(self) -> bool:
        return self.status == "bound"

    @property
    def approximates_ac(self) -> bool:
        """Its voltages and dispatch are meant to be near an AC solution, so a violation measures its error."""
        return self.status == "approximate" and not self.is_own_problem

    def chunk_size(self, case: Case, solver: object = None, split: object = None, **others: Any) -> int:
        """For these options. A conic solver takes one scenario at a time."""
        is_conic = str(solver).lower() not in ("none", "block") or str(split).lower() == "published"
        return self.chunk or (CONIC_CHUNK if is_conic else case.built(_kernel_chunk))


def _kernel_chunk(case: Case) -> int:
    from opfnet.methods.ac.attempts import chunk_size

    return chunk_size(case)


def _kernel(name: str, case: Case, n: int, **device: Any) -> Engine:
    from opfnet.kernel.entry import lanes_for
    from opfnet.methods.ac.solver import solve_exactly

    return partial(solve_exactly, case, width=lanes_for(n), **device)


def _ipopt(name: str, case: Case, n: int) -> Engine:
    from opfnet.methods.ipopt import solve_with_ipopt

    return partial(solve_with_ipopt, case)


def _prediction(name: str, case: Case, n: int) -> Engine:
    from opfnet.methods.prediction import accept

    return partial(accept, case)


def _convex(name: str, case: Case, n: int, **options: Any) -> Engine:
    from opfnet.kernel.entry import lanes_for
    from opfnet.methods.convex.driver import choose, solve_convex

    return partial(solve_convex, case, convex=choose(name, lanes_for(n), **options))


_exact = partial(Method, status="optimal", takes_start=True)
_conic = partial(Method, engine=_convex, options=("solver",))
_around_a_base = partial(_conic, takes_start=True, needs_base=True, is_extensible=True)
_relaxation = partial(_conic, status="bound", is_extensible=True)

METHODS = {
    method.name: method
    for method in (
        _exact(
            name="ac",
            label="the block interior point",
            engine=_kernel,
            options=("tolerance",),
            explains=True,
            trusts_predictions=True,
            runs_on_gpu=True,
        ),
        _exact(name="ipopt", label="Ipopt", engine=_ipopt, chunk=4, is_threaded=False),
        Method(name="nn", label="a model's prediction", engine=_prediction, takes_start=True, needs_model=True),
        _around_a_base(name="qcac", label="the QCAC approximation", options=("solver", "rounds", "penalty", "split")),
        _around_a_base(name="tangent", label="the linearised equations", options=("solver", "rounds", "penalty")),
        _relaxation(name="soc", label="the second-order cone relaxation"),
        _relaxation(name="sdp", label="the semidefinite relaxation", chunk=CONIC_CHUNK),
        _conic(name="dc", label="the DC model", is_own_problem=True),
    )
}


def require_method(name: object) -> Method:
    return METHODS[require_choice("method", name, METHODS)]


def names_of(fact: str) -> tuple[str, ...]:
    """The methods of which a fact holds, as in `names_of("is_exact")`."""
    return tuple(name for name, method in METHODS.items() if getattr(method, fact))
