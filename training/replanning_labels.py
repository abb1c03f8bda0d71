"""Rebuild the shipped labels: python training/replanning_labels.py. Labels that end at their time limit may differ."""

from opfnet.discrete.commitment import load_instance, make_labels
from opfnet.discrete.commitment.labels import SHIPPED

if __name__ == "__main__":
    for day, path in SHIPPED.items():
        make_labels(load_instance(day, 24), 120, workers=1).save(path)
