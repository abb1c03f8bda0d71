"""A data set in a DataLoader, and in parts."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import opfnet
from opfnet.cli import main
from opfnet.learn import records

NAMES = ("cost", "vm", "va", "pg", "qg", "price", "price_q", "vm_price", "angle_price", "rating_price")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.h5"
    options = {"branch_outages": 0.6, "generator_outages": 0.3, "costs": 0.2, "limits": 0.1, "ratings": 0.2}
    return opfnet.generate(opfnet.load_case("case14_ieee"), 150, path=path, **options)


def assert_holds(batch, data):
    rows = np.searchsorted(data.read(names=["draw"])["draw"], batch["draw"].numpy())
    expected = data.scenarios.given() | {name: getattr(data.solution, name) for name in NAMES}
    assert batch.keys() == {*expected, "draw"}
    for name, values in expected.items():
        assert batch[name].dtype == (torch.bool if name.endswith("_on") else torch.float32)
        np.testing.assert_allclose(batch[name], values[rows], rtol=1e-6, atol=1e-6, err_msg=name)


def epoch(loader):
    batches = list(loader)
    assert all(type(batch) is dict for batch in batches)
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("context", "is_temporary"), [(None, False), ("fork", False), ("fork", True), ("spawn", True)])
def test_an_epoch_gives_each_scenario_once(data, context, is_temporary):
    own = data.split(1.0)[0] if is_temporary else opfnet.load_dataset(data.path)
    workers = {None: 0, "fork": 2, "spawn": 1}[context]
    seen = epoch(DataLoader(own, 32, shuffle=True, num_workers=workers, multiprocessing_context=context))
    assert sorted(seen["draw"].tolist()) == data.read()["draw"].tolist() != seen["draw"].tolist()
    assert_holds(seen, data)
    assert own.path.exists()


def test_rows_beyond_the_memory_come_from_the_file(data, monkeypatch):
    monkeypatch.setattr(records, "KEPT_BYTES", 50_000)
    monkeypatch.setattr(records, "BLOCK_BYTES", 9_000)
    own, rows = pickle.loads(pickle.dumps(data)), [149, 3, 149, 70, 0, 40, 41]
    assert own[rows]["draw"].tolist() == data.read()["draw"][rows].tolist()
    assert_holds(epoch(DataLoader(own, 50, shuffle=True)), data)


def test_torchs_wrappers_and_a_users_collate_fn(data):
    assert_holds(epoch(DataLoader(Subset(data, [5, 1, 9]), 2)), data)
    assert_holds(epoch(DataLoader(ConcatDataset([Subset(data, [5]), Subset(data, [7, 8])]), 2)), data)
    costs = next(iter(DataLoader(data, 3, collate_fn=lambda examples: [float(each["cost"]) for each in examples])))
    assert costs == pytest.approx(data.solution.cost[:3])


def test_indexing(data):
    assert data[-1]["pd"].shape == (14,) and data[-1]["cost"].shape == () and data[:0]["pd"].shape == (0, 14)
    for rows in (slice(None, None, -7), torch.tensor([4, 2]), data.solution.cost > 2200):
        assert data[rows]["draw"].tolist() == data.read()["draw"][rows].tolist()
    data[:2]["pd"].zero_()
    assert data[0]["pd"].sum() > 0
    with pytest.raises(IndexError):
        data[150]
    with pytest.raises(opfnet.InputError, match="read"):
        data["pd"]


def test_the_demand_is_always_there():
    case = opfnet.load_case("case14_ieee")
    for scenarios, factor in (
        (opfnet.Scenarios(pd=0.9 * case.pd), 0.9),
        (opfnet.Scenarios(rating=np.full(20, 900)), 1),
    ):
        stored = opfnet.Dataset.from_solution(opfnet.solve(case, scenarios))[:]
        for batch in (stored, opfnet.nn.tensors(case, scenarios)):
            np.testing.assert_allclose(np.r_[batch["pd"], batch["qd"]], factor * np.stack([case.pd, case.qd]), 1e-6)


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [((0.8,), [120, 30]), ((0.7, 0.2, 0.1), [105, 30, 15]), (([100, 50],), [100, 50]), ((100, 20), [100, 20, 30])],
)
def test_parts_share_out_all_draws(data, sizes, counts):
    parts = data.split(*sizes, seed=4)
    assert [len(part) for part in parts] == counts
    for group in ("solved", "infeasible"):
        assert sorted(np.hstack([part.read(group)["draw"] for part in parts])) == data.read(group)["draw"].tolist()
    assert_holds(parts[1][:], data)
    assert (parts[1].solution.status == "optimal").all()


def test_a_split_follows_its_seed(data):
    first, again, other = (data.split(0.5, seed=seed)[0].read()["draw"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(3))
def test_a_split_by_outage_holds_back_elements(data, seed):
    parts = data.split(0.7, by="outage", seed=seed)
    seen, unseen = (~np.c_[part.scenarios.branch_on, part.scenarios.generator_on] for part in parts)
    assert len(seen) + len(unseen) == 150 and (unseen.sum(axis=1) == 2).any()
    assert (unseen & ~seen.any(axis=0)).any(axis=1).all()


@pytest.mark.parametrize("sizes", [(), (0.8, 0.3), (100, 51), (0.999,), (0, 150), (0.5, 20), ("0.8",), (True,)])
def test_sizes_that_do_not_fit_are_refused(data, sizes):
    with pytest.raises(opfnet.InputError, match=r"^split"):
        data.split(*sizes)


def test_a_split_by_outage_needs_outages(data14):
    with pytest.raises(opfnet.InputError, match="with outages"):
        data14.split(0.5, by="outage")


def test_varied_costs_and_limits_are_what_was_solved(data, tmp_path):
    assert data.scenarios.given().keys() >= {"cost_linear", "pg_max", "qg_min", "rating"}
    anew = opfnet.solve(data.case, data.scenarios[:4], method="ipopt")
    np.testing.assert_allclose(data.solution.cost[:4], anew.cost, rtol=1e-5)
    with pytest.raises(opfnet.InputError, match="no place for the scenarios of limits or costs"):
        data.to_pglearn(tmp_path / "out")


def test_a_list_of_outages_is_part_of_the_recipe(tmp_path):
    case = opfnet.load_case("case14_ieee").edit("branches", 7, name="Tie")
    data = opfnet.generate(case, 20, branches=["tie", 5], path=tmp_path / "data.h5")
    assert data.recipe["branches"] == [5, 7] and set((~data.scenarios.branch_on).argmax(axis=1)) == {4, 6}
    assert len(opfnet.generate(case, 20, branches=np.array([5, 7]), path=data.path)) == 20
    with pytest.raises(opfnet.InputError, match="holds other data"):
        opfnet.generate(case, 20, branches=[5], path=data.path)


def test_the_command_takes_the_same_options(tmp_path):
    options = [
        "--costs",
        "0.1",
        "--limits",
        "0.05",
        "--ratings",
        "0.2",
        "--branches",
        "5, 7",
        "--branch-outages",
        "0.5",
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["generate", "case14_ieee", "-n", "10", "--out", str(tmp_path / "data.h5"), *options])
    same = opfnet.generate(
        opfnet.load_case("case14_ieee"), 10, costs=0.1, limits=0.05, ratings=0.2, branches=[5, 7], branch_outages=0.5
    )
    assert opfnet.load_dataset(tmp_path / "data.h5").recipe == same.recipe
