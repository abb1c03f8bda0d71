"""The inputs of calls.py, each made on first use and off the clock. No setting of opfnet was chosen on these."""

import os
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import opfnet
from opfnet.discrete import branching, commitment, maxcut
from opfnet.io.cases import pglib

DAY = "rts_gmlc/2020-07-06"  #: the only day with shipped labels
_aside = [0.0]


def clock():
    """CPU seconds of this process and its children, without those spent on inputs."""
    return time.process_time() + sum(os.times()[2:4]) - _aside[0]


def aside(make):
    def off_the_clock(inputs):
        began = clock()
        value = make(inputs)
        _aside[0] += clock() - began
        return value

    return off_the_clock


def made(make):
    return cached_property(aside(make))


def saved(name, save):
    """The path of a file that `save(inputs, path)` writes."""

    def make(inputs):
        save(inputs, inputs.folder / name)
        return inputs.folder / name

    return made(make)


class Inputs:
    def __init__(self, folder: Path, is_large: bool):
        self.folder, self.is_large, self.size = folder, is_large, "large" if is_large else "small"
        self.name, self.n = self.pick(("case57_ieee", 24), ("case793_goc", 168))
        self.file, self.vertices, self.periods = pglib.files()[self.name], self.pick(30, 60), self.pick(2, 3)
        self.cover = {"n_rows": self.pick(100, 180), "n_columns": self.pick(60, 100), "density": 0.1}
        folder.mkdir()

    def pick(self, small, large):
        return large if self.is_large else small

    def out(self, suffix=""):
        """A path that is not yet taken."""
        return self.folder / f"{time.monotonic_ns()}{suffix}"

    @made
    def net(self):
        from pandapower import networks

        return self.pick(networks.case39, networks.case1354pegase)()

    @made
    def demand(self):
        level = 0.95 + 0.04 * np.sin(np.arange(self.n) * np.pi / 12)[:, None]
        demand = self.case.pd * level * np.random.default_rng(5).uniform(0.99, 1.01, (self.n, self.case.n_bus))
        hours = pd.date_range("2026-01-01", periods=self.n, freq="h", name="time")
        return pd.DataFrame(demand.round(4), hours, self.case.buses.id)

    @made
    def plan(self):
        return pd.DataFrame(self.solution.pg.round(4), self.demand.index, self.case.generators.id)

    @made
    def state(self):
        import torch

        arrays = {name: getattr(self.solution, name) for name in ("vm", "va", "pg", "qg")}
        return {name: torch.tensor(values) for name, values in (arrays | {"pd": self.hours.pd}).items()}

    @made
    def layers(self):
        names = "OptimalPowerFlow", "Qcac", "PowerFlow", "Cost", "Violations", "Projection", "Graph"
        return {name: getattr(opfnet.nn, name)(self.case) for name in names}

    @made
    def samples(self):
        return branching.collect(map(self.set_cover, range(1000)), self.pick(4, 12), settings=branching.ROOT_CUTS)

    def set_cover(self, seed):
        return branching.set_cover(seed, **self.cover)

    case = made(lambda i: opfnet.load_case(i.name))
    hours = made(lambda i: opfnet.Scenarios(pd=i.demand.to_numpy()))
    optimum = made(lambda i: opfnet.solve(i.case))
    solution = made(lambda i: opfnet.solve(i.case, i.hours))
    relaxed = made(lambda i: opfnet.solve(i.case, i.hours[:24], method="dc"))
    net_case = made(lambda i: opfnet.load_case(i.net))
    net_flow = made(lambda i: opfnet.power_flow(i.net_case))
    outages = made(lambda i: i.case.branches.id[i.case.branches.in_service][:: i.pick(4, 30)].tolist())
    loaded = made(lambda i: i.case.buses.id[np.argsort(-i.case.pd)[:4]].tolist())
    banks = made(lambda i: pd.DataFrame({"bus": i.loaded, "mvar": 5, "steps": 3}))
    data = made(lambda i: opfnet.generate(i.case, 10 * i.pick(i.n, 16), p=0.05, q=0.05, seed=5))
    model = made(lambda i: opfnet.train(i.data, epochs=2))
    day = made(lambda i: commitment.load_instance(DAY, periods=i.periods))
    labels = made(lambda i: commitment.load_labels(DAY))
    replanner = made(lambda i: commitment.Replanner(i.labels))
    surge = made(lambda i: 1.02 * i.labels.reference.instance.demand)
    start = made(lambda i: i.labels.reference.instance.periods - 2 * i.periods)
    problem = made(lambda i: commitment.Problem(i.labels.reference, i.surge, i.start))
    compared = made(lambda i: commitment.compare(i.replanner, [i.problem], {}, time_limit=1))
    mip = made(lambda i: i.set_cover(5))
    policy = made(lambda i: branching.load_policy())
    graph = made(lambda i: maxcut.random_graph(i.vertices, seed=5))
    hard_graph = made(lambda i: maxcut.random_graph(70, seed=5))

    loads = saved("loads.csv", lambda i, path: i.demand.to_csv(path))
    day_loads = saved("day.csv", lambda i, path: i.demand[:24].to_csv(path))
    workbook = saved("loads.xlsx", lambda i, path: i.demand.to_excel(path))
    plan_file = saved("plan.csv", lambda i, path: i.plan.to_csv(path))
    schedule_file = saved("schedule.csv", lambda i, path: i.plan[:24].to_csv(path))
    banks_file = saved("banks.csv", lambda i, path: i.banks.to_csv(path, index=False))
    results = saved("results", lambda i, path: i.solution.to_parquet(path))
    data_file = saved("data.h5", lambda i, path: i.data.save(path))
    model_file = saved("model.safetensors", lambda i, path: i.model.save(path))
    samples_file = saved("samples.safetensors", lambda i, path: branching.save_samples(i.samples, path))
    mip_file = saved("cover.mps", lambda i, path: branching.open_model(i.mip).writeProblem(path, verbose=False))
    graph_file = saved("graph.txt", lambda i, path: path.write_text(_edge_list(i.graph)))
    surge_file = saved("surge.csv", lambda i, path: pd.DataFrame({"demand": i.surge}).to_csv(path, index=False))


def _edge_list(graph):
    edges = np.argwhere(np.triu(graph)) + 1
    return "\n".join([f"{len(graph)} {len(edges)}", *(f"{a} {b} 1" for a, b in edges)])
