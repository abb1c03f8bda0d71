"""Rebuild the shipped branching policy: python training/branching.py FOLDER

FOLDER keeps the samples, about 1 GB, so that a second run only trains.
"""

import sys
from functools import partial
from itertools import count
from pathlib import Path

from opfnet.discrete import branching
from opfnet.discrete.branching.policy import SHIPPED

#: The generator, the first seed and the number of samples of each part. benchmarks/branching.py uses higher seeds.
PARTS = [
    *((branching.set_cover, 1_000_000 + 1000 * k, 1000) for k in range(1, 7)),
    (branching.auction, 1_100_000, 1500),
    (branching.unit_commitment, 1_200_000, 800),
    (partial(branching.independent_set, n_nodes=400), 1_300_000, 600),
    (partial(branching.facility_location, n_customers=50, n_facilities=50), 1_400_000, 400),
]
HELD_OUT = (branching.set_cover, 1_000_000, 1000)


def samples(folder: Path, part: tuple) -> list[branching.Sample]:
    generator, seed, n_samples = part
    path = folder / f"{seed}.safetensors"
    if not path.exists():
        instances = map(generator, count(seed))
        branching.save_samples(branching.collect(instances, n_samples, settings=branching.ROOT_CUTS, seed=seed), path)
    return branching.load_samples(path)


if __name__ == "__main__":
    kept = Path(sys.argv[1])
    policy = branching.train([sample for part in PARTS for sample in samples(kept, part)], epochs=20)
    print(branching.agreement(policy, samples(kept, HELD_OUT)))
    policy.save(SHIPPED)
