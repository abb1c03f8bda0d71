"""Rebuild shipped models from recipes.toml.

python training/build.py case118_ieee [...]
"""

import sys
import tomllib
from pathlib import Path

import opfnet
from opfnet.learn.model import SHIPPED

recipes = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text())
if not sys.argv[1:] or not set(sys.argv[1:]) <= set(recipes):
    sys.exit(f"name some of: {' '.join(recipes)}")
for name in sys.argv[1:]:
    sampling = dict(recipes[name]["generate"])
    if sampling.pop("keep_power_factor", False):  # TOML cannot say q=None
        sampling["q"] = None
    data = opfnet.generate(opfnet.load_case(name), **sampling)
    model = opfnet.train(data, **recipes[name]["train"])
    print(data, model, model.save(SHIPPED / f"{name}.safetensors"), sep="\n", flush=True)
