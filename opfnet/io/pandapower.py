"""pandapower nets in, and results back into their `res_*` tables.

pandapower itself turns lines, transformers, switches and shunts into per-unit branches, as for its power flow.
"""

from __future__ import annotations

import copy
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.errors import InputError, extra
from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Branches, Buses
from opfnet.io import pandapower_units as units
from opfnet.io.groups import first_of_group
from opfnet.io.pandapower_units import bus_rows, optional, require
from opfnet.io.sources import damaged

if TYPE_CHECKING:
    from opfnet.grid.solution import Solution

_UNSUPPORTED = ("svc", "ssc", "tcsc", "vsc", "vsc_stacked", "vsc_bipolar", "b2b_vsc", "line_dc", "load_dc", "source_dc")
_WINDINGS = ("hv", "mv", "lv")
#: For each run of branches that pandapower makes of a table, the columns of the buses at its ends; "" is an inner bus.
_ENDS = {
    "line": [("from_bus", "to_bus")],
    "trafo": [("hv_bus", "lv_bus")],
    "trafo3w": [("hv_bus", ""), ("", "mv_bus"), ("", "lv_bus")],
    "impedance": [("from_bus", "to_bus")],
    "xward": [("bus", "")],
    "switch": [("bus", "element")],
}
_INNER_VOLTAGE = (0.5, 1.5)  #: p.u.; only keeps a bus that the user never sees away from the collapsed solution


def case_from_net(net: Any, name: str | None = None) -> Case:
    """The net is left as it is."""
    with damaged("a complete pandapower net"):
        _check(net)
        grid = _Grid(net)
        branches = grid.branches()
        xward_buses = branches.bus_to[np.char.startswith(branches.id, "xward")]
        generators = units.generators(net, xward_buses)
        case = Case(
            name=name or str(net.name or "net"),
            base_mva=float(net.sn_mva),
            buses=grid.buses(branches, xward_buses),
            generators=generators,
            branches=branches,
            dc_lines=units.dc_lines(net),
            storage=units.storage(net, generators),
            has_costs=bool(len(net.poly_cost) or len(net.pwl_cost)),
        )
    lost = np.flatnonzero(
        (net.bus.in_service & ~case.buses.in_service[: len(net.bus)]) & (case.pd[: len(net.bus)] != 0)
    )
    if len(lost):
        message = (
            f"{case.pd[lost].sum():g} MW of load, the first at bus {case.buses.id[lost[0]]}, has no path to a slack"
        )
        warnings.warn(f"{message} and is left out, as in pandapower", stacklevel=2)
    return case


def write_back(solution: Solution, net: Any) -> None:
    """Fill the `res_*` tables and `res_cost` of the net that the solution's case was read from, as `runopp` does."""
    extra("pandapower", "write_back")
    from pandapower.pypower import idx_brch, idx_bus
    from pandapower.results import _extract_results, init_results

    if solution.scenarios is not None or not solution.solved:
        got = "scenarios" if solution.scenarios is not None else f"the status {solution.status}"
        raise InputError(f"write_back: expected a solved case without scenarios, got {got}")
    case, own = solution.case, case_from_net(net)
    for table in ("buses", "generators", "branches", "dc_lines"):
        if not np.array_equal(getattr(case, table).id, getattr(own, table).id):
            raise InputError(f"write_back: expected the net that {case.name} was read from, but the {table} differ")

    grid = _Grid(net)
    work, ppc = grid.work, grid.ppc
    ppc["bus"][grid.node, idx_bus.VM], ppc["bus"][grid.node, idx_bus.VA] = solution.vm, _wrapped(solution.va)
    flows = np.c_[solution.p_from, solution.q_from, solution.p_to, solution.q_to]
    ppc["branch"][:, [idx_brch.PF, idx_brch.QF, idx_brch.PT, idx_brch.QT]] = flows
    _set_dispatch(solution, work)
    work._options.update(ac=True, trafo_loading="current", enforce_q_lims=False)
    with warnings.catch_warnings(action="ignore"):
        init_results(work)
        _extract_results(work, ppc)
    work.res_bus["lam_p"], work.res_bus["lam_q"] = solution.price[: len(net.bus)], solution.price_q[: len(net.bus)]
    work["res_dcline"] = _dc_line_results(solution, net.dcline)
    net.update({key: table for key, table in work.items() if key.startswith("res_")})
    net.update(res_cost=solution.cost, OPF_converged=bool(solution.status == "optimal"), converged=False)


def _check(net: Any) -> None:
    for kind in _UNSUPPORTED:
        if kind in net:
            require(net[kind], kind, ~optional(net[kind], "in_service", True), "this kind of element is not supported")
    for kind, table in net.items():
        if isinstance(table, pd.DataFrame) and kind in (
            *_ENDS,
            *units.SIGNS,
            "bus",
            "ward",
            "shunt",
            "motor",
            "dcline",
        ):
            require(table, kind, ~table.index.duplicated(), "expected each index once")
            for column in table.columns.intersection(["bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus"]):
                require(table, kind, bus_rows(net, table, column) >= 0, f"expected a bus of the net as its {column}")
    for column in net.load.columns[net.load.columns.str.startswith(("const_z", "const_i"))]:
        constant = ~net.load.in_service.to_numpy(bool) | (optional(net.load, column, 0.0) == 0)
        require(net.load, "load", constant, f"voltage-dependent loads are not supported; set {column} to 0")
    for kind in ("gen", "sgen"):
        boxed = ~(optional(net[kind], "reactive_capability_curve", False) & net[kind].in_service.to_numpy(bool))
        require(net[kind], kind, boxed, "reactive capability curves are not supported; use min_q_mvar and max_q_mvar")
    impedance = net.impedance
    symmetric = (impedance.rft_pu == impedance.rtf_pu) & (impedance.xft_pu == impedance.xtf_pu)
    require(impedance, "impedance", symmetric | ~impedance.in_service, "different r or x each way is not supported")
    if len(net.bus) and not 0 <= net.bus.index.min() <= net.bus.index.max() <= 100_000_000:
        raise InputError("expected bus indices from 0 to 100,000,000; renumber them with create_continuous_bus_index")
    if not (net.ext_grid.in_service.any() or (net.gen.slack & net.gen.in_service).any()):
        raise InputError("expected an ext_grid or a gen with slack=True in service, got neither")


class _Grid:
    """pandapower's per-unit model of a copy of the net. Our buses are the net's, then the inner ones that it adds."""

    def __init__(self, net: Any) -> None:
        from pandapower.converter.pypower import to_ppc
        from pandapower.pd2ppc import _pd2ppc

        self.net, self.work = net, copy.deepcopy(net)
        work = self.work
        # Set points play no part in the conversion, yet it refuses two different ones at a bus.
        work.ext_grid["vm_pu"], work.ext_grid["va_degree"], work.gen["vm_pu"] = 1.0, 0.0, 1.0
        work["dcline"] = work.dcline.iloc[:0]
        with warnings.catch_warnings(action="ignore"):
            to_ppc(work, init="flat", mode="pf")  # sets the options, but returns only what is in service
            self.ppc = work["_ppc"] = _pd2ppc(work)[0]
        own = work._pd2ppc_lookups["bus"][net.bus.index]
        self.ends = self.ppc["branch"][:, :2].real.astype(int).T
        self.node = np.r_[own, np.setdiff1d(self.ends, own)]  #: each bus's row in the model
        self.first = np.zeros(len(self.ppc["bus"]), int)  #: the first bus of each row in the model
        self.first[self.node[::-1]] = np.arange(len(self.node))[::-1]

    def buses(self, branches: Branches, xward_buses: Array) -> Buses:
        from pandapower.pypower import idx_bus

        net, n = self.net, len(self.node)
        model, n_inner = self.ppc["bus"][self.node], n - len(net.bus)
        leads = self.first[self.node] == np.arange(n)
        in_service = model[:, idx_bus.BUS_TYPE] != idx_bus.NONE
        demand = np.r_[units.demand(net), np.zeros(n_inner)]
        vm_min, vm_max = self._voltage_limits(xward_buses, in_service)

        # Like runopp, hold one angle in each island: that of its first slack.
        slacks = [net.ext_grid[net.ext_grid.in_service], net.gen[net.gen.slack & net.gen.in_service]]
        bus = np.concatenate([bus_rows(net, table) for table in slacks])
        angle = np.concatenate([optional(table, "va_degree", 0.0) for table in slacks])
        ends = np.stack([branches.bus_from, branches.bus_to])
        island = first_of_group(n, self.first[self.node[ends[:, branches.in_service & in_service[ends].all(axis=0)]]])
        chosen = np.unique(island[self.first[self.node[bus]]], return_index=True)[1]
        is_reference, va = np.zeros(n, bool), np.zeros(n)
        is_reference[bus[chosen]], va[bus[chosen]] = True, angle[chosen]
        return Buses(
            id=np.r_[net.bus.index, net.bus.index.max() + 1 + np.arange(n_inner)],
            pd=demand.real,
            qd=demand.imag,
            gs=model[:, idx_bus.GS] * leads,
            bs=model[:, idx_bus.BS] * leads,
            vm_min=vm_min,
            vm_max=vm_max,
            is_reference=is_reference,
            va=va,
            base_kv=model[:, idx_bus.BASE_KV],
            in_service=in_service,
            fused_to=np.where(leads, -1, self.first[self.node]),
            is_inner=np.arange(n) >= len(net.bus),
        )

    def _voltage_limits(self, xward_buses: Array, in_service: Array) -> tuple[Array, Array]:
        """The buses' limits, narrowed by those of their generators. A set point that is held overrides both."""
        net = self.net
        vm_min, vm_max = (np.full(len(self.node), limit) for limit in _INNER_VOLTAGE)
        vm_min[: len(net.bus)] = optional(net.bus, "min_vm_pu", 0.0)
        vm_max[: len(net.bus)] = optional(net.bus, "max_vm_pu", 2.0)
        running = net.gen[net.gen.in_service]
        np.maximum.at(vm_min, bus_rows(net, running), optional(running, "min_vm_pu", 0.0))
        np.minimum.at(vm_max, bus_rows(net, running), optional(running, "max_vm_pu", np.inf))
        held = np.full(len(self.first), np.nan)
        for kind in ("ext_grid", "gen", "xward"):
            table = net[kind]
            bus = xward_buses if kind == "xward" else bus_rows(net, table)
            holds = table.in_service.to_numpy(bool) & in_service[bus] & ~units.is_controllable(table, kind)
            table, node = table[holds], self.node[bus[holds]]
            held[node] = np.where(np.isnan(held[node]), table.vm_pu, held[node])
            require(table, kind, np.isclose(held[node], table.vm_pu), "expected one voltage set point at its bus")
        fixed = held[self.node]
        return np.where(np.isnan(fixed), vm_min, fixed), np.where(np.isnan(fixed), vm_max, fixed)

    def branches(self) -> Branches:
        from pandapower.pypower import idx_brch as column
        from pandapower.pypower.idx_bus import BASE_KV

        net, model = self.net, self.ppc["branch"].real
        ends = self.first[self.ends]
        base_kv = self.ppc["bus"][self.node[ends], BASE_KV]
        ids: list[str] = []
        nameplate, allowed = np.empty(ends.shape), np.empty(len(model))
        for kind in self.work._pd2ppc_lookups["branch"]:
            table = net.switch[self.work._impedance_bb_switches] if kind == "switch" else net[kind]
            for winding, columns in zip(_WINDINGS if kind == "trafo3w" else [""], _ENDS[kind], strict=True):
                rows = slice(len(ids), len(ids) + len(table))
                ids += [f"{kind} {index} {winding}".strip() for index in table.index]
                allowed[rows] = 1 if kind == "impedance" else optional(table, "max_loading_percent", np.nan) / 100
                for end, name in enumerate(columns):
                    nameplate[end, rows] = _nameplate(table, kind, name, base_kv[end, rows])
                    if name:  # the user's own bus, unless an open switch has moved this end to an inner one
                        named = bus_rows(net, table, name)
                        ends[end, rows] = np.where(
                            self.node[named] == self.node[ends[end, rows]], named, ends[end, rows]
                        )
        nameplate[~(nameplate > 0) | np.isinf(nameplate)] = np.nan
        rating = np.where(np.isnan(allowed * nameplate) | (allowed == 0), np.inf, allowed * nameplate)
        g, b = model[:, column.BR_G], model[:, column.BR_B]
        return Branches(
            id=np.array(ids, str),
            bus_from=ends[0],
            bus_to=ends[1],
            r=model[:, column.BR_R],
            x=model[:, column.BR_X],
            g_from=g / 2,
            b_from=b / 2,
            g_to=(g + model[:, column.BR_G_ASYM]) / 2,
            b_to=(b + model[:, column.BR_B_ASYM]) / 2,
            tap=model[:, column.TAP],
            shift=_wrapped(model[:, column.SHIFT]),
            rating_from=rating[0],
            rating_to=rating[1],
            nameplate_from=nameplate[0],
            nameplate_to=nameplate[1],
            limits_current=np.ones(len(ids), bool),
            in_service=model[:, column.BR_STATUS] > 0,
        )


def _wrapped(degrees: Array) -> Array:
    """Within ±180, as pandapower gives angles."""
    return degrees - 360 * np.round(degrees / 360)


def _nameplate(table: pd.DataFrame, kind: str, bus_column: str, base_kv: Array) -> Any:
    """MVA at 1 p.u. that bring one end of each branch to a loading of 100%."""
    if kind == "impedance":
        return table.sn_mva
    if kind == "xward" or not bus_column:
        return np.nan
    if kind == "switch":
        return optional(table, "in_ka", np.nan) * base_kv * np.sqrt(3)
    share = optional(table, "df", 1.0) * optional(table, "parallel", 1.0)
    if kind == "line":
        return share * table.max_i_ka * base_kv * np.sqrt(3)
    side = bus_column.removesuffix("_bus")
    return share * table["sn_mva" if kind == "trafo" else f"sn_{side}_mva"] * base_kv / table[f"vn_{side}_kv"]


def _set_dispatch(solution: Solution, work: Any) -> None:
    """Put each unit's power where pandapower looks for it after a power flow."""
    from pandapower.pypower.idx_gen import PG, QG

    first = 0
    for kind, sign in units.SIGNS.items():
        index = units.unit_table(work, kind).index
        power = sign * np.c_[solution.pg, solution.qg][first : first + len(index)] + 0.0
        first += len(index)
        if kind in ("ext_grid", "gen"):
            running = work._is_elements[kind]
            if running.any():
                work._ppc["gen"][np.ix_(work._pd2ppc_lookups[kind][index[running]], [PG, QG])] = power[running]
        elif kind != "xward" and len(index):
            work[kind].loc[index, ["p_mw", "q_mvar", "scaling"]] = np.c_[power, np.ones(len(index))]


def _dc_line_results(solution: Solution, table: pd.DataFrame) -> pd.DataFrame:
    lines, sent = solution.case.dc_lines, solution.dc_line_p
    bus = np.stack([lines.bus_from, lines.bus_to])
    lost = (lines.loss + lines.loss_share * sent) * (lines.in_service & solution.case.buses.in_service[bus].all(axis=0))
    at_ends = {
        "p_{}_mw": np.stack([sent, lost - sent]),
        "q_{}_mvar": -np.stack([solution.dc_line_q_from, solution.dc_line_q_to]),
        "vm_{}_pu": solution.vm[bus],
        "va_{}_degree": _wrapped(solution.va[bus]),
    }
    columns = {
        name.format(end): np.where(units.is_backward(table), values[1 - k], values[k])
        for name, values in at_ends.items()
        for k, end in enumerate(("from", "to"))
    }
    return pd.DataFrame(columns | {"pl_mw": lost}, index=table.index)
