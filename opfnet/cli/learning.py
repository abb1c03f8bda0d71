"""The commands that make data, train on them and compare the methods."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import opfnet
from opfnet.cli.options import (
    CaseName,
    Device,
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
    Workers,
    writable,
)
from opfnet.errors import InputError, require_count

if TYPE_CHECKING:
    from opfnet.grid.case import Case
    from opfnet.learn.dataset import Dataset

Tests = Annotated[int, Option(help="Feasible scenarios to compare on.")]
Folder = Annotated[Path, Option(help="The folder for report.html, report.csv and report.json.")]


def run(
    case: CaseName,
    out: Folder = Path("out"),
    samples: Samples = None,
    tests: Tests = 100,
    p: P = 0.4,
    q: Q = 0.15,
    epochs: Epochs = None,
    methods: Methods = None,
    seed: Seed = 0,
    objective: Objective = "cost",
    workers: Workers = None,
) -> None:
    """Sample, label, train, and compare all methods on unseen scenarios."""
    grid, out = opfnet.load_case(case, objective=objective), writable(out)
    require_count("--tests", tests)
    data = _training_data(grid, samples, p=p, q=q, seed=seed, workers=workers)
    model = opfnet.train(data, seed=seed, epochs=epochs, rivals=True, progress=True)
    model.save(out / "model.safetensors")
    unseen = opfnet.generate(grid, tests, p=p, q=q, seed=seed + 1, workers=workers)
    _report(out, grid, unseen.scenarios, drawn=unseen.drawn, model=model, methods=methods, workers=workers)


def generate(
    case: CaseName,
    out: Annotated[Path, Option(help="The HDF5 file to write. Repeat the command to take up an interrupted run.")],
    samples: Samples = None,
    p: P = 0.4,
    q: Q = 0.15,
    keep_power_factor: Annotated[bool, Option("--keep-power-factor", help="Scale MVAr as MW.")] = False,
    distribution: Annotated[str, Option(help="uniform or normal.")] = "uniform",
    common: Annotated[float, Option(help="Spread of a factor that all loads share.")] = 0.0,
    branch_outages: Annotated[float, Option(help="Share of scenarios that lose a branch.")] = 0.0,
    generator_outages: Annotated[float, Option(help="Share of scenarios that lose a generator.")] = 0.0,
    least_feasible: Annotated[float, Option(help="Give up if a smaller share of the draws is feasible.")] = 0.005,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other data in that file.")] = False,
    objective: Objective = "cost",
    workers: Workers = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Draw and solve scenarios, and store them as a data set."""
    _training_data(
        opfnet.load_case(case, objective=objective), samples, path=out, overwrite=overwrite, workers=workers,
        p=p, q=None if keep_power_factor else q, distribution=distribution, common=common, seed=seed,
        branch_outages=branch_outages, generator_outages=generator_outages, least_feasible=least_feasible,
        device=device, scheduler=scheduler,
    )  # fmt: skip
    print(f"Wrote {out}")


def train(
    case: CaseName,
    out: Annotated[Path, Option(help="The safetensors file to write.")],
    data: Annotated[Path | None, Option(help="A data set of the case. [default: generate one]")] = None,
    samples: Samples = None,
    p: P = 0.4,
    q: Q = 0.15,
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
    writable(out.parent)
    if data is None and (Path(case).is_dir() or Path(case).suffix.lower() in (".h5", ".hdf5")):
        examples = opfnet.load_dataset(case)
    elif data is None:
        grid = opfnet.load_case(case, objective=objective)
        examples = _training_data(grid, samples, p=p, q=q, seed=seed, workers=workers)
    else:
        grid, examples = opfnet.load_case(case, objective=objective), opfnet.load_dataset(data)
        if column := grid.difference(examples.case):
            raise InputError(f"{data} holds {examples.case.name}, which differs from {grid.name} in {column}")
    if out.expanduser().absolute() == examples.path:
        raise InputError(f"--out: expected a file for the model, got the data set {out}")
    options = {"seed": seed, "epochs": epochs} | ({"hidden": hidden} if hidden else {})
    model = opfnet.train(examples, rivals=rivals, checkpoint=checkpoint, device=device, progress=True, **options)
    print(f"{model}\nWrote {model.save(out)}")


def compare(
    case: CaseName,
    out: Folder = Path("out"),
    model: ModelName = None,
    loads: Loads = None,
    tests: Tests = 100,
    p: P = 0.4,
    q: Q = 0.15,
    methods: Methods = None,
    seed: Seed = 1,
    objective: Objective = "cost",
    workers: Workers = None,
) -> None:
    """Compare the methods with the exact optimum, on random scenarios or on those of a table."""
    grid, out = opfnet.load_case(case, objective=objective), writable(out)
    options = {"model": model and opfnet.load_model(model), "methods": methods, "workers": workers}
    if loads is None:
        draws = opfnet.generate(grid, tests, p=p, q=q, seed=seed, workers=workers)
        _report(out, grid, draws.scenarios, drawn=draws.drawn, **options)
    else:
        _report(out, grid, opfnet.read_scenarios(loads, grid), **options)


def _training_data(case: "Case", samples: int | None, **options: Any) -> "Dataset":
    by_size = min(max(3_000_000 // case.n_bus, 200), 10_000)
    data = opfnet.generate(case, by_size if samples is None else samples, progress=True, **options)
    print(f"{len(data):,} of {data.drawn:,} draws are feasible ({data.feasible_share:.1%})")
    return data


def _report(out: Path, *arguments: Any, **options: Any) -> None:
    report = opfnet.compare(*arguments, progress=True, **options)
    report.to_csv(out / "report.csv")
    report.to_json(out / "report.json")
    report.to_html(out / "report.html")
    print(f"{report}\nWrote {out / 'report.html'}")
