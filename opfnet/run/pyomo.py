"""The AC problem as a Pyomo model that a user may change, and its answer as a Solution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.run.dispatching import require_no_controls
from opfnet.support.errors import InputError

try:
    import pyomo.environ as pyo
except ImportError as error:
    raise InputError('Pyomo is not installed; run pip install "opfnet[pyomo]"') from error

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import case_of, make_batch
from opfnet.grid.case import LIMITS, Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of, require_hard_limits
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.ac.solver import solve_exactly
from opfnet.methods.nl import only_objective, solve_nl
from opfnet.methods.polar import Polar
from opfnet.results.solution import Solution

FLOWS = ("p_from", "p_to", "q_from", "q_to")
#: The variables behind the quantities of `Injections`, in their order, with the table and the sign of each.
QUANTITIES = (
    ("pg", "generators", 1),
    ("qg", "generators", 1),
    ("dc_line_p", "dc_lines", -1),
    ("dc_line_q_from", "dc_lines", 1),
    ("dc_line_q_to", "dc_lines", 1),
)
#: By table of limits on sums, the name of its constraints.
SUMS = {"interfaces": "interface", "emission_caps": "emission_cap", "constraints": "constraint", "reserves": "reserve"}
RADIAN = math.pi / 180


def to_pyomo(case: Case, scenario: Scenarios | None = None) -> pyo.ConcreteModel:
    """The AC-OPF of a case, or of one scenario of it, indexed by the case's ids.

    Variables: vm (p.u.), va (degrees), pg (MW), qg (MVAr), dc_line_p, dc_line_q_from and dc_line_q_to.
    Expressions: cost ($/h), the flows p_from, q_from, p_to and q_to, and the demands pd and qd, which may be assigned.
    """
    case = case_of(case, scenario)
    require_hard_limits(case, "the Pyomo model")
    require_no_controls(case, "the Pyomo model")
    model = pyo.ConcreteModel(name=case.name)
    model.case = case
    form = _Form(model)
    form.add_sets()
    form.add_voltages()
    form.add_dispatch()
    form.add_flows()
    form.add_balances()
    form.add_limits()
    form.add_cost()
    form.add_scaling()
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    return model


def solve_pyomo(model: pyo.ConcreteModel, **options: Any) -> Solution:
    """Solve a `model` from `to_pyomo` with Ipopt, and load the values and duals into it. `options` are Ipopt's.

    The status is "optimal" only if the answer is also an optimum of the case itself at the model's demand.
    Where your constraints bind or your objective leads elsewhere, it is "approximate".
    """
    if not isinstance(model, pyo.ConcreteModel) or not isinstance(getattr(model, "case", None), Case):
        raise InputError(f"model: expected one from opfnet.to_pyomo, got {type(model).__name__}")
    form = _Form(model)
    answers = Answers.blank(network_of(form.case), 1)
    answers.engine[0], answers.time[0] = ENGINES.index("ipopt"), 0.0
    multipliers = solve_nl(model, answers, options)
    model.dual.clear()
    if multipliers is None:
        return _unsolved(form, answers)
    objective = only_objective(model)
    model.dual.update(
        (item, -objective.sense * value) for item, value in multipliers.items() if item.ctype is not pyo.Var
    )

    case, point = form.case_at_demand(), form.point(multipliers)
    if not (objective.is_minimizing() and _contains(objective.expr, model.cost_terms)):
        for duals in point.duals():  # they are not in dollars
            duals[:] = np.nan
    verdict = check(network_of(case), make_batch(case), point, answers.flow)
    answers.point.put(slice(None), point)
    answers.cost[:], answers.violation[:] = verdict.cost, verdict.violation
    answers.shed[:] = answers.imbalance[:] = 0.0
    answers.status[:] = np.where(verdict.optimal, Status.OPTIMAL, Status.APPROXIMATE)
    return Solution(case, None, "pyomo", answers)


def _unsolved(form: _Form, answers: Answers) -> Solution:
    """If the grid cannot serve its demand even without the user's constraints, say what it cannot serve."""
    demands = [*form.model.pd.values(), *form.model.qd.values()]
    if answers.status[0] != Status.INFEASIBLE or not all(demand.is_fixed() for demand in demands):
        return Solution(form.case, None, "pyomo", answers)
    case = form.case_at_demand()
    exact = Answers.blank(network_of(case), 1)
    solve_exactly(case, make_batch(case), exact, None, 1)
    return Solution(case, None, "pyomo", exact if exact.status[0] == Status.INFEASIBLE else answers)


class _Form:
    """Translates between a model's components, in the user's ids and units, and the vectors of `Polar`."""

    def __init__(self, model: pyo.ConcreteModel) -> None:
        self.model, self.case = model, model.case
        self.polar: Polar = self.case.built(Polar, False)
        self.network, self.scenario = self.polar.network, make_batch(self.case).row(0)
        self.base = float(self.case.base_mva)
        self.bus_ids, branch_ids = self.case.buses.id.tolist(), self.case.branches.id.tolist()
        #: Rows of the buses in the model, and of those among them that have a balance of their own.
        self.live = np.flatnonzero((self.scenario.reference[self.network.node] >= 0) & self.case.buses.in_service)
        self.nodes = np.flatnonzero(self.scenario.reference >= 0)
        ends = [(id_, end) for end in ("from", "to") for id_ in branch_ids]
        self.rated, self.angled = [ends[k] for k in self.polar.rated], [branch_ids[k] for k in self.polar.angled]
        rows = self.network.rows
        self.sums = {SUMS[name]: getattr(self.case, name).id[rows.element[rows.of(name)]].tolist() for name in LIMITS}
        holders, unit_ids = self.network.injections.holders, self.case.generators.id.tolist()
        self.holders = [(unit_ids[k], "up" if sign > 0 else "down") for k, sign in zip(*holders[:2], strict=True)]
        curves = self.case.generators.id[rows.element[rows.of("generators")]].tolist()
        self.curves = [(id_, k - curves.index(id_)) for k, id_ in enumerate(curves)]
        #: Injections that are a whole quantity. The others are segments, or belong to a fixed power factor.
        self.quantity = self.network.injections.quantity[: self.network.injections.reserves.start]
        self.whole = (np.diff(self.network.injections.dispatch.indptr) == 1)[self.quantity]

    def add_sets(self) -> None:
        self.model.buses = pyo.Set(initialize=self.case.buses.id[self.live].tolist())
        for table in ("generators", "branches", "dc_lines"):
            self.model.add_component(table, pyo.Set(initialize=getattr(self.case, table).id.tolist()))

    def add_voltages(self) -> None:
        model, ids, node = self.model, self.bus_ids, self.network.node
        (va_min, vm_min), (va_max, vm_max), (va, vm) = (values[: 2 * len(ids)].reshape(2, -1) for values in self._box())
        model.va = pyo.Var(model.buses, doc="degrees")
        model.vm = pyo.Var(model.buses, doc="p.u.")
        for i in self.nodes:
            _set(model.va[ids[i]], va_min[i] / RADIAN, va_max[i] / RADIAN, va[i] / RADIAN)
            _set(model.vm[ids[i]], vm_min[i], vm_max[i], vm[i])
        model.fused = pyo.ConstraintList(doc="buses that closed switches join have one voltage")
        for i in np.setdiff1d(self.live, self.nodes):
            for variable in (model.va, model.vm):
                variable[ids[i]].value = variable[ids[node[i]]].value
                model.fused.add(variable[ids[i]] == variable[ids[node[i]]])

    def add_dispatch(self) -> None:
        model, injections = self.model, self.network.injections
        for name, table, _ in QUANTITIES:
            model.add_component(name, pyo.Var(model.component(table), doc="MW or MVAr"))
        model.segment = pyo.Var(np.flatnonzero(~self.whole).tolist(), doc="MW or MVAr of a piecewise cost")
        if self.holders:
            model.reserve_held = pyo.Var(self.holders, doc="MW")
        boxes = np.array(self._box())[:, 2 * self.case.n_bus :].T
        for (variable, scale), (lower, upper, start) in zip(self._injection_variables(), boxes, strict=True):
            lower, upper = sorted((lower / scale, upper / scale))
            _set(variable, lower, upper, start / scale)
        model.segment_sum = pyo.ConstraintList()
        totals, quantities = _times(injections.dispatch, self.injections()), self._quantity_variables()
        for k in np.unique(self.quantity[~self.whole]):
            variable, scale = quantities[k]
            variable.value = pyo.value(totals[k]) / scale
            model.segment_sum.add(scale * variable == totals[k])

    def add_flows(self) -> None:
        model, equations, va, vm = self.model, self.polar.equations, self.angles(), self.magnitudes()
        pairs = {
            (self.bus_ids[i], self.bus_ids[j]): (vm[i] * vm[j], va[i] - va[j])
            for i, j in zip(equations.pair_from, equations.pair_to, strict=True)
        }
        model.c = _expressions({pair: size * pyo.cos(angle) for pair, (size, angle) in pairs.items()})
        model.s = _expressions({pair: size * pyo.sin(angle) for pair, (size, angle) in pairs.items()})
        flows = iter(_times(equations.flow * self.base, self._lifted()))
        for name in FLOWS:
            model.add_component(name, _expressions({id_: next(flows) for id_ in model.branches}))

    def add_balances(self) -> None:
        model, n_bus, node = self.model, self.case.n_bus, self.network.node
        drawn = _times(self.polar.equations.balance, self._lifted())
        for i in np.intersect1d(self.nodes, np.flatnonzero(self.network.current)):
            current, vm = complex(self.network.current[i]), model.vm[self.bus_ids[i]]
            drawn[i], drawn[n_bus + i] = drawn[i] + current.real * vm, drawn[n_bus + i] + current.imag * vm
        supplied = _times(self.network.injections.supply, self.injections())
        load = self.scenario.load.tolist()  # it also holds the fixed losses of DC lines
        for offset, kind, demand in ((0, "p", self.case.pd.tolist()), (n_bus, "q", self.case.qd.tolist())):
            demands = _expressions({self.bus_ids[i]: demand[i] for i in self.live})
            model.add_component(f"{kind}d", demands)
            for i in self.live:
                load[offset + node[i]] += (demands[self.bus_ids[i]] - demand[i]) / self.base
            rows = {self.bus_ids[i]: offset + i for i in self.nodes}
            balances = {id_: (0, drawn[row] + load[row] - supplied[row], 0) for id_, row in rows.items()}
            model.add_component(f"{kind}_balance", _constraints(balances))

    def add_limits(self) -> None:
        model, polar, ends, va, vm = self.model, self.polar, self.network.ends, self.angles(), self.magnitudes()
        squared = [
            (model.component(f"p_{end}")[id_] / self.base) ** 2 + (model.component(f"q_{end}")[id_] / self.base) ** 2
            for id_, end in self.rated
        ]
        for k in np.flatnonzero(polar.is_current):
            squared[k] -= float(polar.rating[k]) ** 2 * vm[ends.ravel()[polar.rated[k]]] ** 2
        angles = [va[i] - va[j] for i, j in ends[:, polar.angled].T]
        flows = [flow / self.base for name in FLOWS for flow in model.component(name).values()]
        weights = sparse.csr_array(sparse.hstack([self.network.rows.of_injections, self.network.rows.of_flows]))
        rows = _times(weights, self.injections() + flows)
        bounds = polar.bounds(self.scenario)
        lower, upper = (bounds[side][2 * self.case.n_bus :].tolist() for side in ("lbg", "ubg"))
        ranges = zip(lower, squared + angles + rows, upper, strict=True)
        for name, keys in self._limit_keys().items():
            model.add_component(name, _constraints({key: next(ranges) for key in keys}))

    def add_cost(self) -> None:
        terms = zip(self.scenario.cost.tolist(), self.injections(), strict=True)
        cost = pyo.quicksum(weight * entry**power for row, entry in terms for power, weight in enumerate(row) if weight)
        # `objective.expr += ...` unwraps one named expression. The inner one stays, and shows that it is in dollars.
        self.model.cost_terms = pyo.Expression(expr=cost)
        self.model.cost = pyo.Expression(expr=self.model.cost_terms, doc="$/h")
        self.model.objective = pyo.Objective(expr=self.model.cost)

    def add_scaling(self) -> None:
        """Ipopt takes fewer iterations in per unit and radians."""
        model = self.model
        model.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
        model.scaling_factor[model.va] = RADIAN
        for name in ("segment", *(name for name, _, _ in QUANTITIES), *("reserve_held",) * bool(self.holders)):
            model.scaling_factor[model.component(name)] = 1 / self.base

    def angles(self) -> list[Any]:
        """Radians, for each row of the bus table."""
        return [RADIAN * self.model.va[id_] if id_ in self.model.buses else 0.0 for id_ in self.bus_ids]

    def magnitudes(self) -> list[Any]:
        return [self.model.vm[id_] if id_ in self.model.buses else 1.0 for id_ in self.bus_ids]

    def injections(self) -> list[Any]:
        """Per unit."""
        return [scale * variable for variable, scale in self._injection_variables()]

    def point(self, multipliers: Mapping[Any, float]) -> Point:
        """The model's values. Whatever Ipopt did not see, as it was fixed, deactivated or deleted, has no dual."""
        model, variables = self.model, [*self.angles(), *self.magnitudes(), *self.injections()]
        keys = {"p_balance": self.bus_ids, "q_balance": self.bus_ids} | self._limit_keys()
        constraints = [_member(model.component(name), key) for name in keys for key in keys[name]]
        of_bounds = [None] * self.case.n_bus + [_member(model.vm, id_) for id_ in self.bus_ids]
        return self.polar.point(
            {
                "x": np.array([pyo.value(variable) for variable in variables], float),
                "g": np.array([pyo.value(item.body) if item in multipliers else 0.0 for item in constraints]),
                "lam_x": np.array([multipliers.get(item, 0.0) for item in of_bounds]),
                "lam_g": np.array([multipliers.get(item, 0.0) for item in constraints]),
            },
            self.scenario,
        )

    def case_at_demand(self) -> Case:
        """The case with the present values of pd and qd."""
        case, demand = self.case, np.array([self.case.pd, self.case.qd])
        demand[:, self.live] = [[pyo.value(item) for item in each.values()] for each in (self.model.pd, self.model.qd)]
        if (demand == [case.pd, case.qd]).all():
            return case
        return case.replace(buses=case.buses.replace(pd=demand[0], qd=demand[1]))

    def _box(self) -> tuple[Array, Array, Array]:
        """The lower and upper bounds of the variables of `Polar`, and their start."""
        bounds = self.polar.bounds(self.scenario)
        return bounds["lbx"], bounds["ubx"], self.polar.flat_start(self.scenario)["x0"]

    def _lifted(self) -> list[Any]:
        return [vm**2 for vm in self.magnitudes()] + [*self.model.c.values(), *self.model.s.values()]

    def _limit_keys(self) -> dict[str, list[Any]]:
        """In the order of the constraints of `Polar`. The names of limits that a case lacks stay free for its user."""
        always = {"rating": self.rated, "angle_limit": self.angled, "capability": self.curves, "interface": []}
        return always | {name: keys for name, keys in (self.sums | {"headroom": self.holders}).items() if keys}

    def _quantity_variables(self) -> list[tuple[Any, float]]:
        """Each variable with the factor that turns it into per unit."""
        return [
            (item, sign / self.base) for name, _, sign in QUANTITIES for item in self.model.component(name).values()
        ]

    def _injection_variables(self) -> list[tuple[Any, float]]:
        quantities, entries = self._quantity_variables(), enumerate(self.quantity)
        powers = [quantities[k] if self.whole[j] else (self.model.segment[j], 1 / self.base) for j, k in entries]
        return powers + [(self.model.reserve_held[key], 1 / self.base) for key in self.holders]


def _set(variable: Any, lower: float, upper: float, start: float) -> None:
    variable.bounds = float(lower), float(upper)
    variable.value = float(min(max(start, lower), upper))


def _times(matrix: sparse.csr_array, vector: Sequence[Any]) -> list[Any]:
    starts, columns, weights = matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()
    return [pyo.quicksum(weights[k] * vector[columns[k]] for k in range(*span)) for span in pairwise(starts)]


def _expressions(by_key: dict[Any, Any]) -> pyo.Expression:
    return pyo.Expression(list(by_key), initialize=by_key)


def _constraints(by_key: dict[Any, tuple]) -> pyo.Constraint:
    """From (lower, body, upper) for each key."""
    return pyo.Constraint(list(by_key), rule=by_key)


def _member(component: Any, key: Any) -> Any:
    return component[key] if component is not None and key in component else None


def _contains(expression: Any, part: Any) -> bool:
    return expression is part or any(_contains(argument, part) for argument in getattr(expression, "args", ()))
