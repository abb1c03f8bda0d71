"""The rows of calls.py. Each is the work, as a function of the inputs, and the name of its peer or floor."""

import inspect
import io
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from call_inputs import DAY, aside
from pyarrow import csv, parquet
from python_calamine import CalamineWorkbook

import opfnet
from opfnet.discrete import branching, commitment, maxcut


class Seconds(float):
    """What a peer returns that reports its own time."""


def python(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr


def ipopt(i, scenarios=None, times=1):
    return Seconds(times * np.mean(opfnet.solve(i.case, scenarios, method="ipopt").time))


def runpp(i):
    from pandapower import runpp

    runpp(i.net)


def copied(*arrays):
    return [np.array(values) for values in arrays]


def columns_of(i):
    return [values for table in i.case.tables().values() for values in table.columns().values()]


def as_arrow(i):
    return {path.name: parquet.read_table(path) for path in i.results.glob("*.parquet")}


def backward(i, layer, *names):
    given = {name: i.state[name].clone().requires_grad_() for name in names}
    out = i.layers[layer](**given)
    parts = out.values() if isinstance(out, dict) else [getattr(out, "vm", out)]
    sum(part.nansum() for part in parts).backward()


def fitted(i):
    """Two epochs of plain torch, for a network of the same size."""
    import torch

    n_weight, width = sum(weights.numel() for weights in i.model.network.parameters()), 2 * i.case.n_bus
    hidden = n_weight // (2 * width)
    network = torch.nn.Sequential(torch.nn.Linear(width, hidden), torch.nn.SiLU(), torch.nn.Linear(hidden, width))
    optimiser = torch.optim.AdamW(network.parameters())
    for batch in 2 * torch.ones(len(i.data), width).split(64):
        optimiser.zero_grad()
        network(batch).square().mean().backward()
        optimiser.step()


def drawn(i):
    from matplotlib.figure import Figure

    for _ in range(6):
        (figure := Figure()).subplots().plot(i.solution.cost)
        figure.savefig(io.BytesIO())


def episode(environment, i):
    with environment:
        step = environment.reset(i.mip, seed=1)
        while not step.done:
            step = environment.step({} if step.actions is None else step.actions[0])


def searched(i):
    with branching.PrimalSearch() as environment:
        environment.reset(i.mip, seed=1)


def attached(i):
    branching.attach(model := branching.open_model(i.mip))
    model.optimize()


def what_if(i):
    return opfnet.solve(i.case.edit("branches", i.outages[0], rating=np.random.default_rng().uniform(2000, 3000)))


def fresh(solution):
    """Without the fields that it has worked out."""
    return solution[:]


def generated(generator, *names):
    """The row of an instance that is half as large as by default, or twice, beside SCIP's taking it in."""
    usual = inspect.signature(generator).parameters

    def work(i):
        return generator(5, **{name: int(i.pick(0.5, 2) * usual[name].default) for name in names})

    instance = cache(aside(work))
    PEERS[peer := f"SCIP's loading that {generator.__name__}"] = lambda i: branching.open_model(instance(i))
    return work, peer


PEERS = {
    "tuned Ipopt": ipopt,
    "tuned Ipopt on each": lambda i: ipopt(i, i.hours[:1], i.n),
    "pandapower's runpp": runpp,
    "one solve": lambda i: opfnet.solve(i.case),
    "solving the scenarios": lambda i: opfnet.solve(i.case, i.hours),
    "solving 24 scenarios": lambda i: opfnet.solve(i.case, i.hours[:24]),
    "solving as many scenarios": lambda i: opfnet.solve(i.case, i.hours[: len(i.outages)]),
    "solving the drawn scenarios": lambda i: opfnet.solve(i.case, i.data.scenarios),
    "as many power flows": lambda i: opfnet.power_flow(i.case, i.hours[np.arange(i.case.n_branch) % i.n]),
    "the power flows": lambda i: opfnet.power_flow(i.case, i.hours, dispatch=i.solution),
    "copying the columns": lambda i: copied(*columns_of(i)),
    "copying the demand": lambda i: copied(i.hours.pd),
    "copying the answers": lambda i: copied(*i.solution.answers.arrays()),
    "drawing the numbers": lambda i: np.random.default_rng(0).random((i.n, 2, i.case.n_bus)),
    "drawing 100,000 numbers": lambda i: np.random.default_rng(0).random(100_000),
    "splitting the file into words": lambda i: Path(i.file).read_text().split(),
    "printing the numbers": lambda i: [str(values.tolist()) for values in columns_of(i)],
    "Arrow's CSV reader": lambda i: csv.read_csv(i.loads),
    "Arrow's reader of the plan": lambda i: csv.read_csv(i.plan_file),
    "Arrow's Parquet reader": as_arrow,
    "calamine": lambda i: CalamineWorkbook.from_path(i.workbook).get_sheet_by_index(0).to_python(),
    "reading the data's bytes": lambda i: i.data_file.read_bytes(),
    "reading the model's bytes": lambda i: i.model_file.read_bytes(),
    "reading the samples' bytes": lambda i: i.samples_file.read_bytes(),
    "pandas' reader of the graph": lambda i: pd.read_csv(i.graph_file, sep=" ", skiprows=1),
    "plain torch": fitted,
    "matplotlib's drawing 6 lines": drawn,
    "SCIP": lambda i: branching.open_model(i.mip).optimize(),
    "SCIP's reader": lambda i: branching.open_model(i.mip_file),
    "the full MIP": lambda i: commitment.solve_mip(i.problem, time_limit=2),
    "building the MIP": lambda i: commitment.commitment_mip(i.day),
    "solving the day": lambda i: commitment.plan_day(i.day, time_limit=1),
    "max-cut without the gate": lambda i: maxcut.solve_maxcut(i.graph, gate=maxcut.AlwaysSolve()),
    "proving the same graph": lambda i: maxcut.solve_maxcut(i.hard_graph, gate=maxcut.AlwaysSolve()),
    "starting Python with NumPy": lambda i: python("-c", "import numpy"),
}

TABLES = {
    "Buses": "buses", "Generators": "generators", "Branches": "branches", "DcLines": "dc_lines", "Shunts": "shunts",
    "Storage": "storage", "Interfaces": "interfaces", "Reserves": "reserves", "EmissionCaps": "emission_caps",
    "Constraints": "constraints",
}  # fmt: skip
SCENARIOS, DAY_OF, ONE = "solving the scenarios", "solving 24 scenarios", "one solve"

#: A name that is followed by a comma is one use of that call.
CALLS = {
    "load_case": (lambda i: opfnet.load_case(i.file), "splitting the file into words"),
    "load_case, pandapower": (lambda i: opfnet.load_case(i.net), "pandapower's runpp"),
    "example": (lambda i: opfnet.example(i.pick("three_bus.m", "two_areas")), "splitting the file into words"),
    "write_case": (lambda i: opfnet.write_case(i.case, i.out(".m")), "printing the numbers"),
    "write_back": (lambda i: opfnet.write_back(i.net_flow, i.net), "pandapower's runpp"),
    "Case": (lambda i: opfnet.Case(name="", base_mva=100, **i.case.tables()), "copying the columns"),
    "Case, edit and solve": (what_if, ONE),
    **{
        kind: (lambda i, table=table: getattr(i.case, table).replace(name="x"), "copying the columns")
        for kind, table in TABLES.items()
    },
    "Scenarios": (lambda i: opfnet.Scenarios(pd=i.demand).aligned(i.case), "copying the demand"),
    "sample": (lambda i: opfnet.sample(i.case, i.n), "drawing the numbers"),
    "read_scenarios, csv": (lambda i: opfnet.read_scenarios(i.loads, i.case), "Arrow's CSV reader"),
    "read_scenarios, xlsx": (lambda i: opfnet.read_scenarios(i.workbook, i.case), "calamine"),
    "read_dispatch": (lambda i: opfnet.read_dispatch(i.plan_file, i.case), "Arrow's reader of the plan"),
    "solve": (PEERS[ONE], "tuned Ipopt"),
    "solve, batch": (PEERS[SCENARIOS], "tuned Ipopt on each"),
    "solve, out": (lambda i: opfnet.solve(i.case, i.hours, out=i.out()), SCENARIOS),
    **{
        f"solve, {method}": (lambda i, method=method: opfnet.solve(i.case, i.hours[:24], method=method), DAY_OF)
        for method in ("dc", "soc", "qcac")
    },
    "solve, nn": (lambda i: opfnet.solve(i.case, i.hours, method="nn", model=i.model), SCENARIOS),
    "Solution, tables": (lambda i: [getattr(fresh(i.solution), t) for t in ("buses", "branches")], SCENARIOS),
    "Solution, sensitivity": (lambda i: i.optimum.sensitivity("pg", columns=i.loaded), ONE),
    "Solution, price_parts": (lambda i: i.optimum.price_parts(), ONE),
    "write_results, parquet": (lambda i: fresh(i.solution).to_parquet(i.out()), SCENARIOS),
    "write_results, csv": (lambda i: fresh(i.solution).to_csv(i.out()), SCENARIOS),
    "write_results, xlsx": (lambda i: opfnet.write_results(i.solution[:24], i.out(), "xlsx"), DAY_OF),
    "read_results": (lambda i: opfnet.read_results(i.results).read("branches"), "Arrow's Parquet reader"),
    "SavedResults": (lambda i: opfnet.SavedResults(i.results).counts, "Arrow's Parquet reader"),
    "repair": (lambda i: opfnet.repair(i.relaxed), DAY_OF),
    "evaluate": (lambda i: opfnet.evaluate(i.case, i.hours, vm=i.solution.vm, va=i.solution.va), SCENARIOS),
    "compare": (lambda i: opfnet.compare(i.case, i.hours[:24], methods=["dc"], time_budget=0.2), DAY_OF),
    "power_flow": (lambda i: opfnet.power_flow(i.net_case), "pandapower's runpp"),
    "power_flow, batch": (PEERS["the power flows"], SCENARIOS),
    "time_series": (lambda i: opfnet.time_series(i.case, i.loads), SCENARIOS),
    "time_series, report": (lambda i: opfnet.time_series(i.case, i.hours).to_html(), "matplotlib's drawing 6 lines"),
    "contingencies": (lambda i: opfnet.contingencies(i.case, branches=i.outages), "solving as many scenarios"),
    "screen": (lambda i: opfnet.screen(i.case, dispatch=i.optimum), "as many power flows"),
    "secure_dispatch": (lambda i: opfnet.secure_dispatch(i.case, branches=i.outages), "solving as many scenarios"),
    "redispatch": (lambda i: opfnet.redispatch(i.case, i.schedule_file, i.hours[:24]), DAY_OF),
    "reactive_dispatch": (lambda i: opfnet.reactive_dispatch(i.case, i.banks_file), ONE),
    "hosting_capacity": (lambda i: opfnet.hosting_capacity(i.case, each=True, buses=i.loaded, redispatch=True), ONE),
    "formulate": (lambda i: opfnet.formulate(i.case, method="soc").solve(), "tuned Ipopt"),
    "to_pyomo": (lambda i: opfnet.to_pyomo(i.case), "tuned Ipopt"),
    "solve_pyomo": (lambda i: opfnet.solve_pyomo(opfnet.to_pyomo(i.case)), "tuned Ipopt"),
    "generate": (lambda i: opfnet.generate(i.case, len(i.data), p=0.05, q=0.05), "solving the drawn scenarios"),
    "load_dataset": (lambda i: opfnet.load_dataset(i.data_file).solution, "reading the data's bytes"),
    "Dataset": (lambda i: opfnet.Dataset(i.data_file)[:], "reading the data's bytes"),
    "train": (lambda i: opfnet.train(i.data, epochs=2), "plain torch"),
    "Model": (lambda i: i.model.predict(i.hours), SCENARIOS),
    "load_model": (lambda i: opfnet.load_model(i.model_file), "reading the model's bytes"),
    "nn.OptimalPowerFlow": (lambda i: backward(i, "OptimalPowerFlow", "pd"), SCENARIOS),
    "nn.Qcac": (lambda i: backward(i, "Qcac", "pd", "vm", "va"), SCENARIOS),
    "nn.PowerFlow": (lambda i: backward(i, "PowerFlow", "pd", "pg"), "the power flows"),
    **{
        f"nn.{name}": (lambda i, name=name: backward(i, name, *i.state), "the power flows")
        for name in ("Cost", "Violations", "Projection")
    },
    "nn.Graph": (lambda i: i.layers["Graph"](i.hours), "copying the answers"),
    "nn.Scaling": (lambda i: opfnet.nn.Scaling(i.data), "reading the data's bytes"),
    "nn.tensors": (lambda i: opfnet.nn.tensors(i.case, i.hours), "copying the demand"),
    "branching.set_cover": generated(branching.set_cover, "n_rows", "n_columns"),
    "branching.auction": generated(branching.auction, "n_items", "n_bids"),
    "branching.facility_location": generated(branching.facility_location, "n_customers"),
    "branching.independent_set": generated(branching.independent_set, "n_nodes"),
    "branching.unit_commitment": generated(branching.unit_commitment, "n_units"),
    "branching.open_model": (lambda i: branching.open_model(i.mip), "SCIP's reader"),
    "branching.solve": (lambda i: branching.solve(i.mip), "SCIP"),
    "branching.attach": (attached, "SCIP"),
    "branching.Branching": (lambda i: episode(branching.Branching(), i), "SCIP"),
    "branching.Configuring": (lambda i: episode(branching.Configuring(), i), "SCIP"),
    "branching.PrimalSearch": (searched, "SCIP"),
    "branching.collect": (lambda i: branching.collect(map(i.set_cover, range(5, 999)), 4), "SCIP"),
    "branching.train": (lambda i: branching.train(i.samples, epochs=1), "SCIP"),
    "branching.agreement": (lambda i: branching.agreement(i.policy, i.samples), "SCIP"),
    "branching.load_policy": (lambda i: branching.load_policy(), "reading the samples' bytes"),
    "branching.load_samples": (lambda i: branching.load_samples(i.samples_file), "reading the samples' bytes"),
    "branching.save_samples": (lambda i: branching.save_samples(i.samples, i.out()), "reading the samples' bytes"),
    "commitment.instance_names": (lambda i: commitment.instance_names(), "building the MIP"),
    "commitment.load_instance": (lambda i: commitment.load_instance(DAY, i.periods), "building the MIP"),
    "commitment.load_labels": (lambda i: commitment.load_labels(DAY), "the full MIP"),
    "commitment.commitment_mip": (PEERS["building the MIP"], "solving the day"),
    "commitment.plan_day": (PEERS["solving the day"], "the full MIP"),
    "commitment.solve_mip": (lambda i: commitment.solve_mip(i.problem, np.arange(9), time_limit=2), "the full MIP"),
    "commitment.make_labels": (lambda i: commitment.make_labels(i.day, 1, time_limit=1, workers=1), "solving the day"),
    "commitment.Replanner": (lambda i: i.replanner.plan(i.surge, start=i.start), "the full MIP"),
    "commitment.replan": (lambda i: commitment.replan(DAY, i.surge_file, start=i.start), "the full MIP"),
    "commitment.compare": (lambda i: commitment.compare(i.replanner, [i.problem], {}, time_limit=1), "the full MIP"),
    "commitment.summarise": (lambda i: commitment.summarise(i.compared), "the full MIP"),
    "commitment.violations": (lambda i: commitment.violations(i.labels.reference), "building the MIP"),
    "maxcut.random_graph": (lambda i: maxcut.random_graph(10 * i.vertices), "drawing 100,000 numbers"),
    "maxcut.read_graph": (lambda i: maxcut.read_graph(i.graph_file), "pandas' reader of the graph"),
    "maxcut.read_qubo": (lambda i: maxcut.read_qubo(i.graph_file), "pandas' reader of the graph"),
    "maxcut.load_gate": (lambda i: maxcut.load_gate(), "pandas' reader of the graph"),
    "maxcut.solve_maxcut": (lambda i: maxcut.solve_maxcut(i.graph), "max-cut without the gate"),
    "maxcut.solve_qubo": (lambda i: maxcut.solve_qubo(i.graph - np.diag(i.graph.sum(0))), "max-cut without the gate"),
    "maxcut.train_gate": (lambda i: maxcut.train_gate([i.hard_graph], nodes=i.pick(30, 60)), "proving the same graph"),
}

#: Public names that only hold what one of the calls above takes or gives.
RECORDS = {
    "InputError",
    *(f"branching.{name}" for name in ("Graph", "Node", "Policy", "Result", "Sample", "Step")),
    *(f"commitment.{name}" for name in ("Instance", "Labels", "Mip", "Plan", "Prices", "Problem", "Replanning")),
    *(f"commitment.{name}" for name in ("Units", "Variations")),
    *(f"maxcut.{name}" for name in ("AlwaysSolve", "CutResult", "Features", "Gate", "LearnedGate", "Progress")),
    *(f"maxcut.{name}" for name in ("QuboResult", "SkipRule")),
}


def _listed(ids):
    return ",".join(map(str, ids))


#: The arguments of each command, and the calls that do its work. Its floor is those, and starting Python with NumPy.
COMMANDS = {
    "solve": (lambda i: [i.name, "--loads", i.loads, "--out", i.out()], ["solve, batch", "write_results, csv"]),
    "powerflow": (lambda i: [i.name, "--loads", i.loads, "--dispatch", i.plan_file], ["power_flow, batch"]),
    "timeseries": (lambda i: [i.name, "--loads", i.loads], ["time_series"]),
    "contingencies": (lambda i: [i.name, "--branches", _listed(i.outages)], ["contingencies"]),
    "screen": (lambda i: [i.name, "--dispatch", "optimal"], ["screen"]),
    "secure": (lambda i: [i.name, "--branches", _listed(i.outages)], ["secure_dispatch"]),
    "redispatch": (lambda i: [i.name, i.schedule_file, "--loads", i.day_loads], ["redispatch"]),
    "reactive": (lambda i: [i.name, "--shunts", i.banks_file], ["reactive_dispatch"]),
    "hosting": (lambda i: [i.name, "--each", "--redispatch", "--buses", _listed(i.loaded)], ["hosting_capacity"]),
    "generate": (lambda i: [i.name, "-n", len(i.data), "--p", 0.05, "--q", 0.05, "--out", i.out(".h5")], ["generate"]),
    "train": (lambda i: [i.data_file, "--epochs", 2, "--out", i.out(".safetensors")], ["train"]),
    "compare": (
        lambda i: [i.name, "--loads", i.day_loads, "--methods", "dc", "--time-budget", 0.2, "--out", i.out()],
        ["compare"],
    ),
    "run": (
        lambda i: [
            *(i.name, "-n", len(i.data), "--p", 0.05, "--q", 0.05, "--epochs", 2, "--tests", 24),
            *("--methods", "dc", "--time-budget", 0.2, "--out", i.out()),
        ],
        ["generate", "train", "compare"],
    ),
    "replan": (lambda i: [DAY, i.surge_file, "--start", i.start], ["commitment.replan"]),
    "replan-labels": (
        lambda i: [DAY, "--periods", i.periods, "--count", 1, "--time-limit", 1, "--out", i.out(".json")],
        ["commitment.make_labels"],
    ),
    "branch": (lambda i: [i.mip_file], ["branching.solve"]),
    "branch-train": (
        lambda i: [i.mip_file, "-n", 4, "--epochs", 1, "--root-cuts", "--out", i.out(".safetensors")],
        ["branching.collect", "branching.train"],
    ),
    "maxcut": (lambda i: [i.graph_file], ["maxcut.solve_maxcut"]),
}
