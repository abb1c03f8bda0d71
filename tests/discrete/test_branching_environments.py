"""Environments, rewards and observations, against SCIP's own counters and its Python interface."""

import gc
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
from pyscipopt import SCIP_PARAMSETTING

from opfnet import InputError
from opfnet.discrete.branching import (
    CANDIDATE_FEATURES,
    CONSTRAINT_FEATURES,
    VARIABLE_FEATURES,
    Branching,
    Configuring,
    PrimalSearch,
    auction,
    open_model,
    set_cover,
)
from opfnet.discrete.branching.graph import graph
from opfnet.discrete.branching.native import read_inverse


def plain(instance=None):
    """Without presolving, cuts and heuristics, a small instance branches at once."""
    model = open_model(set_cover(3, n_rows=150, n_columns=80, density=0.12) if instance is None else instance)
    for switch in (model.setPresolve, model.setSeparating, model.setHeuristics):
        switch(SCIP_PARAMSETTING.OFF)
    return model


@pytest.fixture(scope="module")
def optimum():
    model = plain()
    model.optimize()
    return model.getObjVal()


def finished(environment, step, act):
    steps = [step]
    while not steps[-1].done:
        steps.append(environment.step(act(steps[-1])))
    return steps


def test_rewards_sum_to_the_counters_of_scip(optimum):
    names = ["time", "nodes", "lp_iterations", "primal_dual_integral", "primal_integral", "dual_integral"]
    with Branching(None, names) as environment:
        steps = finished(environment, environment.reset(plain(), reference=optimum), lambda step: step.actions[0])
    model, rewards = environment.model, np.array([step.reward for step in steps])
    counters = model.getSolvingTime(), model.getNTotalNodes(), model.getNLPIterations(), model.getPrimalDualIntegral()
    assert len(steps) > 5 and steps[-1].info["objective"] == pytest.approx(optimum)
    assert rewards.sum(axis=0)[:4] == pytest.approx(counters, rel=1e-9)
    both, primal, dual = rewards.sum(axis=0)[3:]
    assert rewards.min() >= 0 and min(primal, dual) > 0
    assert 0.8 * max(primal, dual) <= both <= 1.2 * (primal + dual)


def test_a_thousand_abandoned_episodes_leave_no_thread():
    instance, before = set_cover(1, n_rows=60, n_columns=25, density=0.25), set(threading.enumerate())
    kept = Branching(None)
    for k in range(1000):
        environment = kept if k % 2 else Branching(None)  # ended by the next reset, or by its collection
        assert not environment.reset(plain(instance)).done
    del environment
    kept.close()
    gc.collect()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("instance", [None, auction(1, n_items=30, n_bids=120)], ids=["cover", "auction"])
def test_the_lp_read_through_c_is_the_one_that_pyscipopt_shows(instance):
    with Branching(lambda node: node) as environment:
        step = environment.reset(plain(instance))
        for _ in range(3):
            node = step.observation
            model, lp = node.model, node.relaxation
            cols, rows = [c for c in model.getLPColsData() if c.getLb() < c.getUb()], model.getLPRowsData()
            dense = np.zeros((model.getNLPCols(), len(rows)))
            for i, row in enumerate(rows):
                dense[[col.getLPPos() for col in row.getCols()], i] = row.getVals()
            np.testing.assert_array_equal(lp.matrix.toarray(), dense[[col.getLPPos() for col in cols]])
            np.testing.assert_array_equal(lp.columns.value, [col.getPrimsol() for col in cols])
            np.testing.assert_array_equal(lp.columns.reduced_cost, [model.getColRedCost(col) for col in cols])
            np.testing.assert_array_equal(lp.rows.dual, [row.getDualsol() for row in rows])
            tableau = read_inverse(model, node.positions) @ dense[node.positions].T
            np.testing.assert_allclose(tableau, np.eye(len(tableau)), atol=1e-8)
            step = environment.step(step.actions[0])


def test_observations_have_an_entry_for_each_action_and_change_nothing():
    with Branching(["graph", "strong_branching", "pseudocosts", "khalil"]) as environment:
        steps = finished(environment, environment.reset(plain()), lambda step: step.actions[0])
    for (seen, strong, pseudo, khalil), actions, *_ in steps[:-1]:
        assert seen.variables.shape == (seen.edges.shape[0], len(VARIABLE_FEATURES))
        assert seen.constraints.shape == (seen.edges.shape[1], len(CONSTRAINT_FEATURES))
        assert seen.candidate_features.shape == (len(actions), len(CANDIDATE_FEATURES))
        assert seen.variables[seen.candidates, VARIABLE_FEATURES.index("fraction")].min() > 0
        assert np.shape([strong, pseudo, *khalil.values()]) == (74, len(actions))
        parts = seen.variables, seen.constraints, seen.candidate_features, strong, pseudo, *khalil.values()
        assert all(np.isfinite(part).all() for part in parts)
    with Branching(None) as blind:
        assert len(finished(blind, blind.reset(plain()), lambda step: step.actions[0])) == len(steps)


def test_the_graph_does_not_depend_on_units():
    instance, seen = auction(2, n_items=30, n_bids=120), []
    scaled = replace(instance, cost=8 * instance.cost, matrix=4 * instance.matrix, row_upper=4 * instance.row_upper)
    for one in (instance, scaled):
        with Branching(graph, settings={"misc/scaleobj": False}) as environment:
            seen.append(environment.reset(plain(one)).observation)
    np.testing.assert_allclose(seen[0].variables, seen[1].variables, atol=1e-3)
    np.testing.assert_allclose(seen[0].constraints, seen[1].constraints, atol=1e-3)


def test_strong_branching_needs_fewer_nodes_than_its_opposite():
    def nodes(choose):
        with Branching("strong_branching") as environment:
            steps = finished(environment, environment.reset(plain()), lambda s: s.actions[choose(s.observation)])
        return sum(step.reward for step in steps)

    assert 2 * nodes(np.argmax) < nodes(np.argmin)


def test_a_refused_action_or_a_failing_observer_leaves_the_episode_alive(optimum):
    calls = []

    def fails_once(node):
        calls.append(1)
        return 1 / (len(calls) - 2)

    with Branching(fails_once) as environment:
        with pytest.raises(InputError, match="call reset"):
            environment.step(0)
        step = environment.reset(plain())
        for action in (-1, 0.5, "x"):
            with pytest.raises(InputError, match="one of the step's actions"):
                environment.step(action)
        with pytest.raises(ZeroDivisionError):
            environment.step(step.actions[0])
        assert finished(environment, step, lambda step: None)[-1].info["objective"] == pytest.approx(optimum)


def test_configuring_describes_the_instance_and_applies_the_parameters():
    instance = set_cover(3, n_rows=150, n_columns=80, density=0.12)
    with Configuring(reward="nodes") as environment:
        features = environment.reset(plain(instance)).observation
        assert (features["variables"], features["constraints"], features["nonzeros"]) == (80, 150, instance.matrix.nnz)
        assert len(features) == 33 and np.isfinite(list(features.values())).all()
        with pytest.raises(InputError, match="a parameter of SCIP"):
            environment.step({"limits/nods": 1})
        step = environment.step({"limits/nodes": 1, "branching/pscost/priority": 100_000})
    assert (step.done, step.reward, step.info["status"]) == (True, 1, "nodelimit")
    assert features["lp_objective"] == pytest.approx(step.info["bound"], rel=0.05)


def test_primal_search_keeps_feasible_assignments_only(optimum):
    with PrimalSearch(trials=2) as environment:
        step = environment.reset(plain())
        with pytest.raises(InputError, match="a whole number"):
            environment.step({step.actions[0]: 0.5})
        step = environment.step(dict.fromkeys(step.actions, 0))
        assert not step.info["found"]
        step = environment.step(dict.fromkeys(step.actions, 1))
        assert step.info["found"] and environment.model.getNSols() == 1
        assert finished(environment, step, lambda step: {})[-1].info["objective"] == pytest.approx(optimum)


@pytest.mark.parametrize("kind", [Branching, PrimalSearch])
def test_a_reset_frees_the_last_model_without_the_garbage_collector(kind):
    instance = set_cover(3, n_rows=150, n_columns=80, density=0.12)
    with kind(None, "primal_integral", settings={"separating/maxroundsroot": 0}) as environment:
        assert not environment.reset(instance).done
        built = weakref.ref(environment.model)
        environment.reset(instance)
        assert built() is None
