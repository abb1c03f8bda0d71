"""The commands `replan` and `replan-labels`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opfnet.cli.options import Seed, Workers
from opfnet.cli.output import AsJson, Format, Out, check_file, finish, held_for_study

Periods = Annotated[int | None, Option(help="Keep only so many periods of a pglib-uc day.")]


def replan(
    day: Annotated[str, Argument(metavar="DAY", help="A file of labels, or a pglib-uc name or file.")],
    demand: Annotated[Path, Argument(metavar="DEMAND", help="A table with a column demand, in MW.")],
    case: Annotated[str | None, Option(help="A network on which the plan must have an AC dispatch.")] = None,
    start: Annotated[int, Option(help="The periods that have passed.")] = 0,
    limit: Annotated[int | None, Option(help="The most units to re-declare. [default: the labels', or 9]")] = None,
    periods: Periods = None,
    ranker: Annotated[str | None, Option(help="recall, adaboost, forest, nearest, lp, size or random.")] = None,
    solver: Annotated[str, Option(help="What plans the likeliest units: search or mip.")] = "search",
    compare: Annotated[bool, Option("--compare", help="Also solve the full MIP, and report the losses.")] = False,
    time_limit: Annotated[float, Option(help="Seconds for that full MIP.")] = 30,
    seed: Seed = 0,
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
) -> None:
    """Re-plan a day's unit commitment for a new demand. Exit 1 if demand, reserve or an AC dispatch is missed."""
    from opfnet.discrete import commitment

    options: dict[str, Any] = {"ranker": ranker, "solver": solver, "seed": seed, "case": case}
    options |= {"start": start, "limit": limit, "periods": periods, "compare": compare, "time_limit": time_limit}
    with held_for_study(out, "replanning", format, day, demand, case, without=() if compare else ["losses"]) as folder:
        finish(commitment.replan(day, demand, **options), folder, format, as_json)


def replan_labels(
    day: Annotated[str, Argument(metavar="DAY", help="A pglib-uc name or file.")],
    out: Annotated[Path, Option(help="A .json file. What it already holds is not solved again.")],
    count: Annotated[int, Option(help="Variations of the demand.")] = 120,
    limit: Annotated[int, Option(help="The most units to re-declare.")] = 9,
    periods: Periods = None,
    spread: Annotated[float, Option(help="Standard deviation of the demand, as a fraction.")] = 0.03,
    time_limit: Annotated[float, Option(help="Seconds for each variation.")] = 3,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Plan a day, and solve variations of its demand for `replan` to learn from."""
    from opfnet.discrete.commitment import Variations, load_instance, make_labels

    instance, variations = load_instance(day, periods), Variations(spread, seed=seed)
    check_file(out, day)
    print(
        make_labels(
            instance, count, limit=limit, variations=variations, time_limit=time_limit, path=out, workers=workers
        )
    )
