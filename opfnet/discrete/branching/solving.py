"""A policy as SCIP's branching rule."""

from dataclasses import dataclass, field
from typing import Any

from opfnet.discrete.branching.environments import bound, objective
from opfnet.discrete.branching.episode import DECLINED, LpBranchrule
from opfnet.discrete.branching.graph import graph
from opfnet.discrete.branching.instances import Instance, Settings, configure, open_model, release
from opfnet.discrete.branching.native import INFINITY, scip
from opfnet.discrete.branching.node import Node
from opfnet.discrete.branching.policy import Policy, load_policy
from opfnet.support.errors import InputError, require_number
from opfnet.support.files import PathLike
from opfnet.support.parallel import progress_bar


@dataclass(frozen=True)
class Result:
    status: str  #: SCIP's: "optimal", "gaplimit", "timelimit", "infeasible", "unbounded" ...
    objective: float  #: NaN without a solution
    bound: float
    nodes: int
    decisions: int  #: branchings that the policy chose
    seconds: float
    values: dict[str, float] = field(repr=False)  #: the best solution, by the variables' names

    @property
    def solved(self) -> bool:
        return self.status in ("optimal", "gaplimit")

    def __str__(self) -> str:
        effort = f"nodes {self.nodes:,}, learned decisions {self.decisions:,}, {self.seconds:.2f} s"
        chosen = [f"{name} = {value:.10g}" for name, value in self.values.items() if abs(value) > 1e-9]
        return "\n".join([f"{self.status}: objective {self.objective:.12g}, bound {self.bound:.12g}", effort, *chosen])


class LearnedRule(LpBranchrule):
    """An exception cannot pass through SCIP. The rule keeps it in `error` and stops the solve."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.decisions = policy, 0
        self.error: BaseException | None = None
        self.advance: Any = lambda steps: None

    def decide(self) -> dict[str, int]:
        try:
            node = Node.fractional(self.model)
            best = self.policy(graph(node)).argmax() if len(node.variables) > 1 else 0
            self.advance(1)
            self.model.branchVar(node.variables[best])
        except BaseException as error:
            self.error = error
            self.model.interruptSolve()
            return {"result": DECLINED}
        self.decisions += 1
        return {"result": scip.SCIP_RESULT.BRANCHED}


def attach(model: Any, policy: Policy | PathLike | None = None) -> LearnedRule:
    """Make an unsolved pyscipopt.Model branch by `policy`, by default the shipped one."""
    if not isinstance(model, scip.Model):
        raise InputError(f"model: expected a pyscipopt.Model, got {type(model).__name__}")
    rule = LearnedRule(load_policy(policy))
    rule.include(open_model(model))
    return rule


def solve(
    instance: Instance,
    policy: Policy | PathLike | None = None,
    *,
    time_limit: float | None = None,
    gap: float | None = None,
    settings: Settings | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Solve with SCIP, which branches by `policy`. That changes the time, and never the optimal value."""
    given = {"time": ("time_limit", time_limit), "gap": ("gap", gap)}
    limits = {f"limits/{key}": require_number(*pair, 0, INFINITY) for key, pair in given.items() if pair[1] is not None}
    policy, model = load_policy(policy), open_model(instance, settings, seed)
    configure(model, limits)
    rule = attach(model, policy)
    with progress_bar("Branching", None, progress, " nodes") as rule.advance:
        model.optimizeNogil()
    if rule.error is not None:
        raise rule.error
    if model.getStatus() == "userinterrupt":  # SCIP has caught the signal
        raise KeyboardInterrupt
    best = model.getBestSol() if model.getNSols() else None
    values = {} if best is None else {variable.name: best[variable] for variable in model.getVars()}
    counts = model.getNTotalNodes(), rule.decisions, model.getSolvingTime()
    release(instance, rule)
    return Result(model.getStatus(), objective(model), bound(model), *counts, values)
