"""One solved scenario as the `res_*` tables of a pandapower net, with the conventions of its power flow."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.network import sum_columns
from opfnet.grid.scenarios import case_in
from opfnet.grid.tables import Array
from opfnet.io.cases.pandapower import units
from opfnet.io.cases.pandapower.loads import consumers
from opfnet.io.cases.pandapower.model import PerUnitNet
from opfnet.io.cases.pandapower.tables import ids_of, optional, wrapped

if TYPE_CHECKING:
    from opfnet.results.solution import Solution


def result_tables(solution: Solution, model: PerUnitNet, own: Case) -> dict[str, pd.DataFrame]:
    """`own` is the case as the net gives it; the solution's may differ by edits and by its scenario."""
    results = _Results(solution, model, own)
    results.add_branches()
    results.add_consumers()
    results.add_units()
    results.add_dc_lines()
    results.add_switches()
    results.add_buses()
    tables = {}
    for kind, columns in results.columns.items():
        names = list(_empty_net()[f"_empty_res_{kind}"].columns)
        names += [name for name in ("lam_p", "lam_q", "r_ohm_per_km") if name in columns]
        tables[f"res_{kind}"] = pd.DataFrame(columns, index=model.net[kind].index).reindex(columns=names).astype(float)
    return tables


@cache
def _empty_net() -> Any:
    """It knows the columns of each result table, and takes long to make."""
    from pandapower import create_empty_network

    return create_empty_network(add_stdtypes=False)


class _Results:
    """Gathers columns by table. Those that pandapower's table of that kind lacks are left out in the end."""

    def __init__(self, solution: Solution, model: PerUnitNet, own: Case) -> None:
        self.solution, self.model, self.net, self.own = solution, model, model.net, own
        self.case = solution.case if solution.scenarios is None else case_in(solution.case, solution.scenarios)
        self.vm, self.va = self.value("vm"), wrapped(self.value("va"))
        self.columns: dict[str, dict[str, Array]] = defaultdict(dict)
        self.drawn = np.zeros(own.n_bus, complex)  #: MVA that the elements at each bus draw

    def value(self, name: str) -> Array:
        return np.ravel(getattr(self.solution, name))

    def add_power(self, kind: str, index: pd.Index, power: Array) -> None:
        rows, columns = self.net[kind].index.get_indexer(index), self.columns[kind]
        for name, values in (("p_mw", power.real), ("q_mvar", power.imag)):
            columns.setdefault(name, np.zeros(len(self.net[kind])))[rows] += values

    def add_end(self, kind: str, side: str, bus: Array, power: Array) -> Array:
        """Returns the current in kA."""
        current = np.abs(power) / (self.vm[bus] * self.own.buses.base_kv[bus] * np.sqrt(3))
        columns = self.columns[kind]
        columns |= {f"vm_{side}_pu": self.vm[bus], f"va_{side}_degree": self.va[bus]}
        if side != "internal":
            columns |= {f"p_{side}_mw": power.real, f"q_{side}_mvar": power.imag, f"i_{side}_ka": current}
            columns["pl_mw"] = columns.get("pl_mw", 0) + power.real
            columns["ql_mvar"] = columns.get("ql_mvar", 0) + power.imag
        return current

    def add_branches(self) -> None:
        branches = self.case.branches
        ends = np.stack([branches.bus_from, branches.bus_to])
        power = np.stack([self.value(f"p_{end}") + 1j * self.value(f"q_{end}") for end in ("from", "to")])
        plate = np.stack([branches.nameplate_from, branches.nameplate_to])
        plate = np.where(np.isnan(plate), [self.own.branches.nameplate_from, self.own.branches.nameplate_to], plate)
        loading = 100 * np.abs(power) / plate / np.where(self.own.branches.limits_current, self.vm[ends], 1)
        for kind, table, sides, rows in self.model.runs:
            currents = [self.add_end(kind, side, ends[k, rows], power[k, rows]) for k, side in enumerate(sides)]
            columns, outer = self.columns[kind], [side != "internal" for side in sides]
            columns["i_ka"] = np.max(currents, axis=0)
            columns["loading_percent"] = np.maximum(columns.get("loading_percent", 0), loading[outer, rows].max(axis=0))
            if kind == "xward":
                self.add_power(kind, table.index, power[0, rows])
                np.add.at(self.drawn, ends[0, rows], power[0, rows])
            if kind == "line" and self.model.options.consider_line_temperature:
                ohm = branches.r[rows] * self.own.buses.base_kv[ends[0, rows]] ** 2 / self.case.base_mva
                columns["r_ohm_per_km"] = ohm * (table.parallel / table.length_km).to_numpy()
            if kind == "switch":  # only some switches are branches
                self.columns[kind] = {name: pd.Series(values, table.index) for name, values in columns.items()}

    def add_consumers(self) -> None:
        """What a scenario or an edit adds to a bus's demand goes to its loads, in proportion; likewise for shunts."""
        parts, vm = consumers(self.model), np.nan_to_num(self.vm)
        bus = np.concatenate([part.bus for part in parts])
        kinds = np.concatenate([np.full(len(part.bus), part.kind) for part in parts])
        running = np.concatenate([part.table.in_service.to_numpy(bool) for part in parts])
        nominal = np.hstack([part.demand + np.outer([0, 0, 1], part.shunt) for part in parts])
        power = np.zeros(len(bus), complex)
        for k, change in enumerate(_by_law(self.case) - _by_law(self.own)):
            takers, factor = running & (kinds == ("shunt" if k == 2 else "load")), (vm > 0) * vm**k
            for part, unit in ((np.real, 1), (np.imag, 1j)):
                share = _shares(part(nominal[k]), takers, bus, len(vm))
                power += unit * (part(nominal[k]) + share * part(change)[bus]) * factor[bus]
            self.drawn += (sum_columns(nominal[k], bus, len(vm)) + change) * factor
        for kind, table, rows, *_ in parts:
            self.add_power(kind, table.index, power[kinds == kind] * (-1 if kind == "asymmetric_sgen" else 1))
            self.columns[kind] |= {} if kind == "load" else {"vm_pu": vm[rows]}

    def add_units(self) -> None:
        generators, power = self.case.generators, self.value("pg") + 1j * self.value("qg")
        for kind, sign in units.SIGNS.items():
            table = units.unit_table(self.net, kind)
            rows = np.isin(generators.id, ids_of(table, kind))
            if kind != "xward":  # its branch tells its power
                self.add_power(kind, table.index, sign * power[rows])
            if kind != "dcline":  # pandapower leaves DC lines out of a bus's power
                np.subtract.at(self.drawn, generators.bus[rows], power[rows])
            if kind == "gen":
                bus, on = generators.bus[rows], generators.in_service[rows]
                self.columns[kind]["vm_pu"] = np.nan_to_num(self.vm[bus]) * on
                self.columns[kind]["va_degree"] = np.nan_to_num(self.va[bus]) * on

    def add_dc_lines(self) -> None:
        lines, sent = self.case.dc_lines, self.value("dc_line_p")
        bus = np.stack([lines.bus_from, lines.bus_to])
        lost = (lines.loss + lines.loss_share * sent) * (lines.in_service & ~np.isnan(self.vm[bus]).any(axis=0))
        power = np.stack([sent - 1j * self.value("dc_line_q_from"), lost - sent - 1j * self.value("dc_line_q_to")])
        bus, power = (np.where(units.is_backward(self.net.dcline), ends[::-1], ends) for ends in (bus, power))
        power[0] -= 1j * self.columns["dcline"]["q_mvar"]  # of the unit that carries a reactive cost
        for k, side in enumerate(("from", "to")):
            self.add_end("dcline", side, bus[k], power[k])

    def add_switches(self) -> None:
        """A switch at a line or transformer has the current of that element."""
        net, switch, columns = self.net, self.net.switch, self.columns["switch"]
        current = pd.Series(columns.get("i_ka", np.nan), switch.index).to_numpy(float, copy=True)
        for et, kind, column, side in (
            ("l", "line", "i_ka", ""),
            ("t", "trafo", "i_hv_ka", "hv_bus"),
            ("t", "trafo", "i_lv_ka", "lv_bus"),
        ):
            rows = np.flatnonzero(switch.et == et)
            element = net[kind].index.get_indexer(switch.element.iloc[rows])
            here = (element >= 0) & (not side or net[kind][side].to_numpy()[element] == switch.bus.to_numpy()[rows])
            if here.any():
                current[rows[here]] = self.columns[kind][column][element[here]]
        columns["i_ka"] = np.where(switch.closed, current, 0)
        columns["loading_percent"] = 100 * columns["i_ka"] / optional(switch, "in_ka", np.nan)

    def add_buses(self) -> None:
        n = len(self.net.bus)
        drawn = np.where(self.net.bus.in_service | ~np.isnan(self.vm[:n]), self.drawn[:n], complex(np.nan, np.nan))
        self.columns["bus"] = {"vm_pu": self.vm[:n], "va_degree": self.va[:n], "p_mw": drawn.real, "q_mvar": drawn.imag}
        self.columns["bus"] |= {"lam_p": self.value("price")[:n], "lam_q": self.value("price_q")[:n]}


def _by_law(case: Case) -> Array:
    """(3, n_bus) complex MVA at 1 p.u. of constant power, current and impedance."""
    buses = case.buses
    return np.stack([buses.pd + 1j * buses.qd, buses.pd_current + 1j * buses.qd_current, buses.gs - 1j * buses.bs])


def _shares(nominal: Array, takers: Array, bus: Array, n_bus: int) -> Array:
    """Each element's share of a change at its bus: by its size or, where none has any, alike among the `takers`."""
    weight = np.where(np.bincount(bus, np.abs(nominal), n_bus)[bus] > 0, np.abs(nominal), takers)
    return weight / np.maximum(np.bincount(bus, weight, n_bus)[bus], 1e-300)
