"""The commands `branch` and `branch-train`."""

import json
from collections.abc import Iterator
from itertools import count, cycle
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from opfnet.cli.options import Seed
from opfnet.cli.output import AsJson, check_file, plain
from opfnet.support.errors import InputError, require_choice, require_count

RootCuts = Annotated[bool, Option("--root-cuts", help="Cuts only at the root, and no restarts.")]


def branch(
    file: Annotated[Path, Argument(metavar="FILE", help="A model in the MPS or LP format.")],
    policy: Annotated[Path | None, Option(help="A policy's file. [default: the shipped one]")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds.")] = None,
    gap: Annotated[float | None, Option(help="Stop at this gap, as a fraction.")] = None,
    root_cuts: RootCuts = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Solve a mixed-integer program with SCIP and a learned branching rule. Exit 1 unless it is solved."""
    from opfnet.discrete.branching import ROOT_CUTS, solve

    result = solve(file, policy, time_limit=time_limit, gap=gap, settings=ROOT_CUTS if root_cuts else None, seed=seed)
    print(json.dumps(plain(vars(result))) if as_json else result)
    raise Exit(0 if result.solved else 1)


def branch_train(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="MPS or LP files, or one generator's name.")],
    out: Annotated[Path, Option(help="The policy's file, such as policy.safetensors.")],
    samples: Annotated[int, Option("--samples", "-n", help="Nodes at which strong branching is asked.")] = 2000,
    epochs: Annotated[int, Option(help="Passes over the samples.")] = 15,
    root_cuts: RootCuts = False,
    seed: Seed = 0,
) -> None:
    """Train a branching rule that imitates strong branching on your own models."""
    from opfnet.discrete import branching

    require_count("--epochs", epochs, 1, 100_000)
    require_count("--seed", seed, 0, 10**9)
    if out.suffix.lower() != ".safetensors":
        raise InputError(f"--out: expected a name that ends in .safetensors, got {out.name!r}")
    check_file(out, *sources)
    if len(sources) == 1 and not Path(sources[0]).suffix:
        generator = branching.GENERATORS[
            require_choice("generator", sources[0].replace("-", "_"), branching.GENERATORS)
        ]
        instances: Iterator = map(generator, count(seed))
    else:
        for source in sources:  # so that a bad file is refused before the work
            branching.open_model(source)
        instances = cycle(sources)
    settings = branching.ROOT_CUTS if root_cuts else None
    collected = branching.collect(instances, samples, settings=settings, shuffle=True, seed=seed)
    branching.train(collected, epochs=epochs, seed=seed).save(out)
    print(f"Wrote {out}, trained on {len(collected):,} nodes")
