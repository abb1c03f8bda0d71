"""Re-planning of unseen variations beside the full MIP and simpler choices of units.

    python benchmarks/replan.py --seed 1 --count 50 --json
    python benchmarks/replan.py --day rts_gmlc/2020-10-27 --labels out/labels.json --count 20

Run it on one core. A day without shipped labels is labelled first, into --labels if that is given.
"""

import argparse
import json

from common import header, row

from opfnet.discrete.commitment import (
    Replanner,
    Variations,
    compare,
    load_instance,
    load_labels,
    make_labels,
    summarise,
)
from opfnet.discrete.commitment.comparison import FULL, OURS, peers
from opfnet.discrete.commitment.labels import SHIPPED

FIRST_SEED = 1000  # seed 0 made the labels, and seed 100 chose the defaults


def others(ours, everything):
    methods, labels = peers(ours), ours.labels
    if everything:
        methods |= {"AdaBoost": Replanner(labels, "adaboost"), "forest": Replanner(labels, "forest")}
        methods["no labels"] = Replanner(labels.reference, steps=ours.steps)
        methods["no labels, longer search"] = Replanner(labels.reference)
        for name, ranker in {"recall": "recall", "AdaBoost": "adaboost", "LP ranking": "lp"}.items():
            methods[f"{name}, small MIP"] = Replanner(labels, ranker, solver="mip")
    return methods


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--day", default="rts_gmlc/2020-07-06")
    parser.add_argument("--labels")
    parser.add_argument("--gap", type=float, default=1e-4, help="of the full MIP")
    parser.add_argument("--time-limit", type=float, default=20, help="of the full MIP, in seconds")
    parser.add_argument("--all", action="store_true", help="add the other rankers, and the small MIP")
    parser.add_argument("--csv", help="a file for every row")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()

    shipped = given.day in SHIPPED and not given.labels
    labels = load_labels(given.day) if shipped else make_labels(load_instance(given.day, 24), path=given.labels)
    ours = Replanner(labels)
    problems = Variations(seed=FIRST_SEED + given.seed).draw(labels.reference, given.count, labels.limit)
    rows = compare(ours, problems, others(ours, given.all), gap=given.gap, time_limit=given.time_limit)
    if given.csv:
        rows.to_csv(given.csv)

    table, full = summarise(rows), rows.xs(FULL, level="method")
    print(labels)
    header("Method", "Mean s", "Speed-up", "Median loss, %", "Mean", "Worst", "Shortfalls", "Most units")
    for name, *cells in table.itertuples():
        row(name, *cells)
    gaps = rows.xs(OURS, level="method")["gap_percent"]
    result = {
        **table.to_dict("index")[OURS],
        "median_speedup": (full["seconds"] / rows.xs(OURS, level="method")["seconds"]).median(),
        "median_gap_percent": gaps.median(),
        "mean_gap_percent": gaps.mean(),
        "full_mips_finished": int((full["gap_percent"] <= 100.1 * given.gap).sum()),
        **{name: getattr(given, name) for name in ("count", "gap", "time_limit")},
        "limit": labels.limit,
    }
    print(
        "\n" + (json.dumps(result) if given.json else "\n".join(f"{name}: {value:g}" for name, value in result.items()))
    )


if __name__ == "__main__":
    main()
