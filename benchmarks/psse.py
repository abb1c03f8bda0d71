"""Read every PSS/E file of a folder, and see whether its stored voltages balance in the network that was read.

python benchmarks/psse.py FOLDER [--buses N]

Units give their stored output. Converters and compensators, whose MVAr a file does not store, give what their limits
allow. Buses that ties join count as one. A stored voltage is rounded to 1e-5 p.u. and 1e-4 degrees, which a short
branch magnifies, so the last column is the worst mismatch beyond what rounding can cause.
"""

import argparse
from pathlib import Path

import numpy as np
from common import header, row

import opfnet
from opfnet.grid.equations import admittance_matrix
from opfnet.grid.network import network_of, sum_columns
from opfnet.io.cases.groups import first_of_group

ROUNDING = abs(0.5e-5 + 1j * np.radians(0.5e-4))


def mismatches(case):
    """For each bus, the complex MVA that are missing, and the MVA that rounding accounts for."""
    network, buses, units, lines, branches = network_of(case), case.buses, case.generators, case.dc_lines, case.branches
    live, voltage = buses.in_service, buses.vm * np.exp(1j * np.radians(buses.va))
    on = branches.in_service & live[branches.bus_from] & live[branches.bus_to]
    is_tie = on & (branches.r == 0) & (np.abs(branches.x) <= 1e-4) & (branches.tap == 1) & (branches.shift == 0)
    is_tie &= voltage[branches.bus_from] == voltage[branches.bus_to]
    admittance = case.base_mva * admittance_matrix(network, on)
    need = voltage * (admittance @ voltage).conj()
    need += buses.pd + 1j * buses.qd + (buses.pd_current + 1j * buses.qd_current) * buses.vm

    low, high = np.zeros((2, case.n_bus))
    is_free = units.technology == "STATCOM"
    for running, bus, p, q_min, q_max in (
        (units.in_service & ~is_free, units.bus, units.pg, units.qg, units.qg),
        (units.in_service & is_free, units.bus, 0, units.qg_min, units.qg_max),
        (lines.in_service, lines.bus_from, -lines.p, lines.q_from_min, lines.q_from_max),
        (lines.in_service, lines.bus_to, lines.p * (1 - lines.loss_share) - lines.loss, lines.q_to_min, lines.q_to_max),
    ):
        for total, values in ((need, -p), (low, q_min), (high, q_max)):
            np.add.at(total, bus, np.where(running, values, 0))
    group = first_of_group(case.n_bus, network.ends[:, is_tie])[network.node]
    rounding = ROUNDING * case.base_mva * abs(admittance_matrix(network, on & ~is_tie)).sum(axis=1)
    need, low, high, rounding = (sum_columns(each * live, group, case.n_bus) for each in (need, low, high, rounding))
    return need - 1j * np.clip(need.imag, low, high), rounding


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--buses", type=int, default=1, help="how many of the worst buses to name")
    options = parser.parse_args()
    header("File", "Buses", "Worst mismatch, MVA", "Beyond rounding, MVA", "Buses beyond 0.1 MVA", "Worst")
    for path in sorted(path for path in options.folder.rglob("*") if path.suffix.lower() == ".raw"):
        try:
            case = opfnet.load_case(path)
            missing, rounding = mismatches(case)
        except opfnet.InputError as error:
            row(path.name, *[""] * 4, f"refused: {str(error).removeprefix(f'{path}: ')}")
            continue
        beyond = np.maximum(np.abs(missing) - rounding, 0)
        worst = [
            f"{case.buses.id[k]}: {missing[k]:.2f}" for k in np.argsort(-beyond)[: options.buses] if beyond[k] > 0.1
        ]
        row(path.name, case.n_bus, np.abs(missing).max(), beyond.max(), (beyond > 0.1).sum(), ", ".join(worst))


if __name__ == "__main__":
    main()
