"""The commands that make data, train on them and compare the methods."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import opfnet
from opfnet.cli.choosing import ids_in
from opfnet.cli.options import (
    CaseName,
    Decimal,
    Device,
    Encoding,
    Epochs,
    Loads,
    Methods,
    ModelName,
    Objective,
    P,
    Q,
    Samples,
    Scheduler,
    Seed,
    Sep,
    Unit,
    Workers,
    spelling,
)
from opfnet.cli.output import check_file, held
from opfnet.support.errors import InputError, require_count, require_number

if TYPE_CHECKING:
    from opfnet.grid.case import Case
    from opfnet.learn.dataset import Dataset
    from opfnet.results.folders import Folder

Tests = Annotated[int, Option(help="Feasible scenarios to compare on.")]
TimeBudget = Annotated[float, Option(help="Seconds for each method; a slower one gets fewer scenarios.")]
Outages = Annotated[float | None, Option(help="Share of scenarios that lose one. [default: none, or all with a list]")]
Listed = Annotated[str | None, Option(help="Ids or names to draw outages from, separated by commas. [default: all]")]
ReportFolder = Annotated[Path, Option(help="The folder for report.html, report.csv and report.json.")]

MODEL = "model.safetensors"
REPORTS = ("report.csv", "report.json", "report.html")
DATA_SUFFIXES = (".h5", ".hdf5", ".json", ".gz")
SPREADS = {"p": 0.4, "q": 0.15}
TESTS = 100
TIME_BUDGET = 30.0


def run(
    case: CaseName,
    out: ReportFolder = Path("out"),
    samples: Samples = None,
    tests: Tests = TESTS,
    p: P = SPREADS["p"],
    q: Q = SPREADS["q"],
    epochs: Epochs = None,
    methods: Methods = None,
    time_budget: TimeBudget = TIME_BUDGET,
    seed: Seed = 0,
    objective: Objective = "cost",
    workers: Workers = None,
) -> None:
    """Sample, label, train, and compare all methods on unseen scenarios."""
    grid = opfnet.load_case(case, objective=objective)
    require_count("--tests", tests)
    options = {"methods": methods, "time_budget": require_number("--time-budget", time_budget), "workers": workers}
    with held(out, "comparison", [MODEL, *REPORTS], case) as folder:
        assert folder is not None
        data = _training_data(grid, samples, p=p, q=q, seed=seed, workers=workers)
        model = opfnet.train(data, seed=seed, epochs=epochs, rivals=True, progress=True)
        model.save(folder.staging / MODEL)
        folder.publish()  # so that the model outlasts an interrupted comparison
        unseen = opfnet.generate(grid, tests, p=p, q=q, seed=seed + 1, split="test", workers=workers)
        _report(folder, grid, unseen, model=model, **options)


def generate(
    case: CaseName,
    out: Annotated[Path, Option(help="The HDF5 file to write. Repeat the command to take up an interrupted run.")],
    samples: Samples = None,
    p: P = SPREADS["p"],
    q: Q = SPREADS["q"],
    keep_power_factor: Annotated[bool, Option("--keep-power-factor", help="Scale MVAr as MW.")] = False,
    distribution: Annotated[str, Option(help="uniform or normal.")] = "uniform",
    common: Annotated[float, Option(help="Spread of a factor that all loads share.")] = 0.0,
    costs: Annotated[float, Option(help="Spread of each unit's cost.")] = 0.0,
    limits: Annotated[float, Option(help="Spread of each unit's pg_max and reactive range.")] = 0.0,
    ratings: Annotated[float, Option(help="Spread of each branch's rating.")] = 0.0,
    branch_outages: Outages = None,
    generator_outages: Outages = None,
    branches: Listed = None,
    generators: Listed = None,
    least_feasible: Annotated[float, Option(help="Give up if a smaller share of the draws is feasible.")] = 0.005,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other data in that file.")] = False,
    objective: Objective = "cost",
    workers: Workers = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Draw and solve scenarios, and store them as a data set."""
    check_file(out, case)
    _training_data(
        opfnet.load_case(case, objective=objective), samples, path=out, overwrite=overwrite, workers=workers,
        p=p, q=None if keep_power_factor else q, distribution=distribution, common=common, seed=seed,
        branch_outages=branch_outages, generator_outages=generator_outages, least_feasible=least_feasible,
        costs=costs, limits=limits, ratings=ratings, branches=ids_in(branches), generators=ids_in(generators),
        device=device, scheduler=scheduler,
    )  # fmt: skip
    print(f"Wrote {out}")


def train(
    case: CaseName,
    out: Annotated[Path, Option(help="The safetensors file to write.")],
    data: Annotated[Path | None, Option(help="A data set of the case. [default: generate one]")] = None,
    samples: Samples = None,
    p: P = SPREADS["p"],
    q: Q = SPREADS["q"],
    epochs: Epochs = None,
    hidden: Annotated[list[int] | None, Option(help="Width of a hidden layer; repeat it for each.")] = None,
    rivals: Annotated[bool, Option("--rivals", help="Also train the simpler models that reports show.")] = False,
    checkpoint: Annotated[Path | None, Option(help="A file from which an interrupted training goes on.")] = None,
    device: Annotated[str | None, Option(help="cpu or cuda. [default: a GPU if there is one]")] = None,
    seed: Seed = 0,
    objective: Objective = "cost",
    workers: Workers = None,
) -> None:
    """Train a model. CASE may also be a data set: an opfnet file, or a PGLearn or OPFData folder."""
    is_data = data is None and (Path(case).expanduser().is_dir() or Path(case).suffix.lower() in (".h5", ".hdf5"))
    data = Path(case) if is_data else data
    if checkpoint is not None and _real(checkpoint) == _real(out):
        raise InputError(f"--out: expected a file for the model, got the checkpoint {out}")
    is_part = data is not None and _real(out).is_relative_to(_real(data)) and out.suffix.lower() in DATA_SUFFIXES
    check_file(out, case, data, checkpoint, out if is_part else None)
    from opfnet.learn.model import MODEL as MODEL_FILE

    MODEL_FILE.require_replaceable(out)
    if data is None:
        grid = opfnet.load_case(case, objective=objective)
        examples = _training_data(grid, samples, p=p, q=q, seed=seed, workers=workers)
    else:
        _refuse_draws("a data set", samples is not None, p, q)
        examples = opfnet.load_dataset(data, split="train" if data.expanduser().is_dir() else None)
        grid = examples.case if is_data else opfnet.load_case(case, objective=objective)
        if column := grid.difference(examples.case):
            raise InputError(f"{data} holds {examples.case.name}, which differs from {grid.name} in {column}")
    options = {"seed": seed, "epochs": epochs} | ({"hidden": hidden} if hidden else {})
    model = opfnet.train(examples, rivals=rivals, checkpoint=checkpoint, device=device, progress=True, **options)
    print(f"{model}\nWrote {model.save(out)}")


def compare(
    case: CaseName,
    out: ReportFolder = Path("out"),
    model: ModelName = None,
    loads: Loads = None,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    tests: Tests = TESTS,
    p: P = SPREADS["p"],
    q: Q = SPREADS["q"],
    methods: Methods = None,
    time_budget: TimeBudget = TIME_BUDGET,
    seed: Seed = 1,
    objective: Objective = "cost",
    workers: Workers = None,
) -> None:
    """Compare the methods with the exact optimum, on random scenarios or on those of a table."""
    grid = opfnet.load_case(case, objective=objective)
    stated = spelling(loads is not None, decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    options = {"model": model and opfnet.load_model(model), "methods": methods, "workers": workers}
    options["time_budget"] = require_number("--time-budget", time_budget)
    with held(out, "comparison", REPORTS, case, model, loads) as folder:
        assert folder is not None
        if loads is None:
            draws = opfnet.generate(grid, tests, p=p, q=q, seed=seed, split="test", workers=workers)
            _report(folder, grid, draws, **options)
        else:
            _refuse_draws("--loads", tests != TESTS, p, q)
            _report(folder, grid, opfnet.read_scenarios(loads, grid, **stated), **options)


def _real(path: Path) -> Path:
    return path.expanduser().resolve()


def _refuse_draws(source: str, has_count: bool, p: float, q: float) -> None:
    if has_count or (p, q) != (SPREADS["p"], SPREADS["q"]):
        raise InputError(f"expected {source} or the number and spreads of random draws, got both")


def _training_data(case: "Case", samples: int | None, **options: Any) -> "Dataset":
    by_size = min(max(3_000_000 // case.n_bus, 200), 10_000)
    data = opfnet.generate(case, by_size if samples is None else samples, progress=True, **options)
    print(f"{len(data):,} of {data.drawn:,} draws are feasible ({data.feasible_share:.1%})")
    return data


def _report(folder: "Folder", *arguments: Any, **options: Any) -> None:
    report = opfnet.compare(*arguments, progress=True, **options)
    for name, write in zip(REPORTS, (report.to_csv, report.to_json, report.to_html), strict=True):
        write(folder.staging / name)
    folder.publish(keep=[MODEL])
    print(f"{report}\nWrote {folder.path / 'report.html'}")
