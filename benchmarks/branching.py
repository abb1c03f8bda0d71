"""The learned branching rule beside SCIP's default and pseudocost branching, on unseen instances.

    python benchmarks/branching.py --seed 1 --count 20 --json
    python benchmarks/branching.py --size n_rows=1000 --count 5 --runs 1
    python benchmarks/branching.py --family unit_commitment --scip-defaults
    python benchmarks/branching.py --steps

Run it on one core. Times are the CPU seconds of a solve, the network included, and means are geometric, shifted by
1 s or 10 nodes. Unless --scip-defaults is given, all rules run with cuts at the root only and without restarts.
"""

import argparse
import json
import time

import numpy as np
from common import header, row

from opfnet.discrete.branching import (
    GENERATORS,
    PSEUDOCOST,
    ROOT_CUTS,
    Branching,
    attach,
    load_policy,
    open_model,
    set_cover,
)

FIRST_SEED = 2_000_000_000  # training and tuning used seeds below 2,000,000
RULES = ("SCIP's default", "pseudocost", "learned")


def solved(instance, rule, policy, settings, seed):
    """Seconds, nodes, and the optimum or NaN."""
    model = open_model(instance, settings | (PSEUDOCOST if rule == "pseudocost" else {}), seed)
    learned = attach(model, policy) if rule == "learned" else None
    began = time.process_time()
    model.optimize()
    seconds = time.process_time() - began
    if learned is not None and learned.error is not None:
        raise learned.error
    if model.getStatus() == "userinterrupt":
        raise KeyboardInterrupt
    result = seconds, model.getNTotalNodes(), model.getObjVal() if model.getStatus() == "optimal" else np.nan
    model.free()
    return result


def shifted_mean(values, shift):
    return float(np.exp(np.log(values + shift).mean()) - shift)


def rules(given, instances):
    policy = load_policy(given.policy)
    settings = {**({} if given.scip_defaults else ROOT_CUTS), "limits/time": given.time_limit}
    solved(set_cover(0, n_rows=300), "learned", policy, ROOT_CUTS, 0)  # loads the compiled code
    runs = [
        [solved(one, rule, policy, settings, seed) for rule in RULES] for one in instances for seed in range(given.runs)
    ]
    seconds, nodes, optima = np.array(runs).T
    means, spread = [shifted_mean(times, 1) for times in seconds], np.fmax.reduce(optima) - np.fmin.reduce(optima)
    header("Rule", "Seconds", "Ratio", "Nodes", "Fastest", "Solved")
    for k, rule in enumerate(RULES):
        counts = round(shifted_mean(nodes[k], 10)), np.sum(seconds.argmin(axis=0) == k), np.isfinite(optima[k]).sum()
        row(rule, means[k], means[k] / means[0], *counts)
    return {
        "time_ratio": means[2] / means[0],
        "pseudocost_ratio": means[1] / means[0],
        "same_optima": not np.any(spread > 1e-6 * np.maximum(abs(np.fmax.reduce(optima)), 1)),
        "unsolved": int(np.isnan(optima).sum()),
        "runs": len(runs),
    }


def steps(given, instances):
    """What a step adds to SCIP's own work: the hand-over between the threads, the observation and the reward."""
    policy, spent, observing = load_policy(given.policy), [], []
    with Branching(settings=ROOT_CUTS) as environment:
        for instance in instances:
            step = environment.reset(instance)
            while not step.done:
                began = time.thread_time()
                choice = policy(step.observation).argmax()
                chosen = time.thread_time()
                step = environment.step(step.actions[choice])
                spent.append(chosen - began)
                observing.append(time.thread_time() - chosen)
    network, observing = 1e3 * np.array(spent[1:]), 1e3 * np.array(observing[1:])
    return {"step_ms": observing.mean(), "step_ms_p99": np.quantile(observing, 0.99), "network_ms": network.mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=20, help="instances")
    parser.add_argument("--runs", type=int, default=3, help="seeds of SCIP for each")
    parser.add_argument("--family", choices=GENERATORS, default="set_cover")
    parser.add_argument("--size", nargs="+", default=[], help="arguments of the generator, as n_rows=1000")
    parser.add_argument("--policy")
    parser.add_argument("--time-limit", type=float, default=300)
    parser.add_argument("--scip-defaults", action="store_true")
    parser.add_argument("--steps", action="store_true", help="time the environment instead")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    sizes = {name: json.loads(value) for name, value in (size.split("=") for size in given.size)}
    instances = (GENERATORS[given.family](FIRST_SEED + 10_000 * given.seed + k, **sizes) for k in range(given.count))
    result = (steps if given.steps else rules)(given, instances)
    print(
        "\n" + (json.dumps(result) if given.json else "\n".join(f"{name}: {value}" for name, value in result.items()))
    )


if __name__ == "__main__":
    main()
