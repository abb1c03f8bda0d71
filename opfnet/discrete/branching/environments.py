"""Gym-style environments with the interface of Ecole (Prouvost et al., 2020). An episode is one solve."""

import weakref
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from opfnet.discrete.branching.episode import DECLINED, Episode, LpBranchrule, has_solved_lp
from opfnet.discrete.branching.features import hutter, khalil
from opfnet.discrete.branching.graph import graph
from opfnet.discrete.branching.instances import Instance, Settings, configure, open_model, release
from opfnet.discrete.branching.native import INFINITY, scip
from opfnet.discrete.branching.node import Node, pseudocosts, strong_branching
from opfnet.discrete.branching.rewards import BOUNDS, COUNTERS, BoundIntegral
from opfnet.support.errors import InputError, require_choice, require_count, require_number
from opfnet.support.parallel import uninterrupted

Choice = str | Callable[[Any], Any]
#: A name or a function, or a list of them, which gives a list.
Choices = Choice | list[Choice] | tuple[Choice, ...]


class Step(NamedTuple):
    observation: Any  #: None at the end
    actions: np.ndarray | None  #: the LP positions of the candidates
    reward: Any  #: what the step cost, so less is better
    done: bool
    info: dict[str, Any]


class Environment:
    """`reset` starts an episode, and `step` acts until one is `done`. An episode may be abandoned at any point."""

    OBSERVATIONS: ClassVar[dict[str, Callable[[Node], Any]]]

    def __init__(self, observation: Choices | None, reward: Choices, settings: Settings | None) -> None:
        observers = [_chosen("observation", one, self.OBSERVATIONS) for one in _listed(observation)]
        self._observers = [
            uninterrupted()(self.OBSERVATIONS[one]) if isinstance(one, str) else one for one in observers
        ]
        self._rewards = [_chosen("reward", one, COUNTERS | BOUNDS) for one in _listed(reward)]
        self._asked, self._settings = (observation, reward), settings
        self._episode: Episode | None = None
        self._end: Callable[[], Any] = lambda: None
        self._release: Callable[[], Any] = lambda: None

    @property
    def model(self) -> Any:
        """The pyscipopt.Model of the latest episode."""
        return None if self._episode is None else self._episode.model

    def reset(self, instance: Instance, *, seed: int | None = None, reference: float | None = None) -> Step:
        """Run to the first decision. `reference` is the best known value, for the primal and dual integrals."""
        if reference is not None:
            reference = require_number("reference", reference, -INFINITY, INFINITY)
        model = open_model(instance, self._settings, seed)
        self.close()
        self._release()
        self._episode = episode = Episode(model)
        self._release = lambda: release(instance, episode, *episode.plugins)
        self._end = weakref.finalize(self, episode.close)  # the solver's thread must not refer to the environment
        self._totals = [_total(episode, one, reference) for one in self._rewards]
        self._paid = [0.0] * len(self._totals)
        self._begin(episode)
        return self._report(episode, {})

    def step(self, action: Any) -> Step:
        """Act, and run to the next decision. A refused action leaves the episode as it was."""
        if self._episode is None or self._episode.done:
            raise InputError("step: expected an episode under way, but there is none; call reset")
        return self._report(self._episode, self._act(self._episode, action))

    def close(self) -> None:
        """Stop the solver and its thread."""
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _begin(self, episode: Episode) -> None:
        raise NotImplementedError

    def _locate(self, model: Any) -> Node:
        raise NotImplementedError

    def _act(self, episode: Episode, action: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _report(self, episode: Episode, info: dict[str, Any]) -> Step:
        model, observation, actions = episode.model, None, None
        started = model.getStage() != scip.SCIP_STAGE.PROBLEM
        totals = [total(model, episode.done) for total in self._totals] if started else self._paid
        rewards, self._paid = [now - before for now, before in zip(totals, self._paid, strict=True)], totals
        if episode.done:
            info |= {"status": model.getStatus(), "objective": objective(model), "bound": bound(model)}
        else:
            self._node = self._locate(model)
            observation = _like(self._asked[0], [observe(self._node) for observe in self._observers])
            actions = self._node.positions.copy() if started else None
        return Step(observation, actions, _like(self._asked[1], rewards), episode.done, info)

    def _variable(self, action: Any) -> Any:
        found = np.flatnonzero(self._node.positions == action) if isinstance(action, Integral) else np.empty(0, int)
        if not len(found):
            raise InputError(f"action: expected one of the step's actions, got {action!r:.60}")
        return self._node.variables[found[0]]


class Branching(Environment):
    """The action is one of `actions`, to branch on, or None to leave the node to SCIP's own rule."""

    OBSERVATIONS: ClassVar = {observe.__name__: observe for observe in (graph, strong_branching, pseudocosts, khalil)}

    def __init__(
        self, observation: Choices | None = "graph", reward: Choices = "nodes", *, settings: Settings | None = None
    ) -> None:
        super().__init__(observation, reward, settings)

    def _begin(self, episode: Episode) -> None:
        rule = LpBranchrule()
        rule.decide = episode.pause
        rule.include(episode.model)
        episode.plugins.append(rule)
        episode.advance()

    def _locate(self, model: Any) -> Node:
        return Node.fractional(model)

    def _act(self, episode: Episode, action: Any) -> dict[str, Any]:
        if action is not None:
            episode.model.branchVar(self._variable(action))
        episode.advance(DECLINED if action is None else scip.SCIP_RESULT.BRANCHED)
        return {}


class Configuring(Environment):
    """The only action is a dict of SCIP's parameters, under which the instance is then solved."""

    OBSERVATIONS: ClassVar = {"hutter": hutter}

    def __init__(
        self, observation: Choices | None = "hutter", reward: Choices = "time", *, settings: Settings | None = None
    ) -> None:
        super().__init__(observation, reward, settings)

    def _begin(self, episode: Episode) -> None:
        pass

    def _locate(self, model: Any) -> Node:
        return Node(model, [])

    def _act(self, episode: Episode, action: Any) -> dict[str, Any]:
        configure(episode.model, action)
        episode.advance()
        return {}


class PrimalSearch(Environment):
    """The action is a dict of values for some of `actions`, the unfixed integer columns. The LP gives the others.

    There are `trials` steps at each node of every `frequency`-th depth; with frequency 0, only at the root.
    """

    OBSERVATIONS: ClassVar = {"graph": graph}

    def __init__(
        self,
        observation: Choices | None = "graph",
        reward: Choices = "primal_integral",
        *,
        settings: Settings | None = None,
        trials: int = 1,
        frequency: int = 1,
    ) -> None:
        super().__init__(observation, reward, settings)
        self._trials, self._frequency = (
            require_count("trials", trials),
            require_count("frequency", frequency, 0, 60_000),
        )

    def _begin(self, episode: Episode) -> None:
        self._heuristic = _Pausing(episode, self._trials)
        timing = scip.SCIP_HEURTIMING.AFTERLPLOOP
        episode.model.includeHeur(self._heuristic, "opfnet", "opfnet", "o", freq=self._frequency, timingmask=timing)
        episode.plugins.append(self._heuristic)
        episode.advance()

    def _locate(self, model: Any) -> Node:
        return Node(model, [variable for variable in model.getPseudoBranchCands()[0] if variable.isInLP()])

    def _act(self, episode: Episode, action: Any) -> dict[str, Any]:
        if not isinstance(action, Mapping):
            raise InputError(f"action: expected a dict from actions to values, got {type(action).__name__}")
        for position, value in action.items():
            if not isinstance(value, Real | np.bool_) or not abs(float(value)) < 1e15 or float(value) % 1:
                raise InputError(f"action {position}: expected a whole number, got {value!r:.60}")
        fixed = [(self._variable(position), float(value)) for position, value in action.items()]
        found = bool(fixed) and _complete(episode.model, self._heuristic, fixed)
        episode.advance(scip.SCIP_RESULT.FOUNDSOL if found else scip.SCIP_RESULT.DIDNOTFIND)
        return {"found": found}


class _Pausing(scip.Heur):  # type: ignore[name-defined]
    def __init__(self, episode: Episode, trials: int) -> None:
        self._episode, self._trials = episode, trials

    def heurexec(self, timing: int, infeasible: bool) -> dict[str, int]:
        results = [DECLINED]
        for _ in range(self._trials):
            if infeasible or self._episode.done or not has_solved_lp(self.model) or not self.model.getNLPBranchCands():
                break
            results.append(self._episode.pause()["result"])
        return {"result": scip.SCIP_RESULT.FOUNDSOL if scip.SCIP_RESULT.FOUNDSOL in results else results[-1]}


def _complete(model: Any, heuristic: Any, fixed: list[tuple[Any, float]]) -> bool:
    """Whether SCIP keeps the solution that propagation and the LP make of the fixed values."""
    if not all(variable.getLbLocal() <= value <= variable.getUbLocal() for variable, value in fixed):
        return False
    model.startProbing()
    try:
        for variable, value in fixed:
            model.fixVarProbing(variable, value)
        if model.propagateProbing(-1)[0] or any(model.solveProbingLP()) or not has_solved_lp(model):
            return False
        return bool(model.trySol(model.createSol(heuristic, initlp=True), printreason=False))
    finally:
        model.endProbing()


def objective(model: Any) -> float:
    """Of the best solution, or NaN."""
    return model.getPrimalbound() if model.getNSols() else np.nan


def bound(model: Any) -> float:
    value = model.getDualbound()
    return value if abs(value) < INFINITY else value * np.inf


def _listed(choices: Any) -> list[Any]:
    return [] if choices is None else list(choices) if isinstance(choices, list | tuple) else [choices]


def _like(choices: Any, values: list[Any]) -> Any:
    return values if isinstance(choices, list | tuple) else next(iter(values), None)


def _chosen(name: str, choice: Any, known: Mapping[str, Any]) -> Choice:
    return choice if callable(choice) else require_choice(name, choice, known)


def _total(episode: Episode, choice: Choice, reference: float | None) -> Callable[[Any, bool], float]:
    if choice in BOUNDS:
        integral = BoundIntegral(BOUNDS[choice], reference)
        episode.model.includeEventhdlr(integral, f"opfnet{id(integral)}", "opfnet")
        episode.plugins.append(integral)
        return integral.total
    counter = COUNTERS[choice] if isinstance(choice, str) else choice
    return lambda model, done: counter(model)
