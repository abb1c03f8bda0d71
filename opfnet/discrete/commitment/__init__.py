"""Unit commitment, and its re-planning within the day when only so many units may be re-declared."""

from opfnet.discrete.commitment.checker import violations
from opfnet.discrete.commitment.comparison import compare, summarise
from opfnet.discrete.commitment.exact import plan_day, solve_mip
from opfnet.discrete.commitment.formulation import Prices, commitment_mip
from opfnet.discrete.commitment.instance import Instance, Units
from opfnet.discrete.commitment.labels import Labels, load_labels, make_labels
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import Problem
from opfnet.discrete.commitment.reading import instance_names, load_instance
from opfnet.discrete.commitment.replanner import Replanner
from opfnet.discrete.commitment.study import Replanning, replan
from opfnet.discrete.commitment.variations import Variations
from opfnet.methods.mip.builder import Mip

__all__ = [
    "Instance", "Labels", "Mip", "Plan", "Prices", "Problem", "Replanner", "Replanning", "Units", "Variations",
    "commitment_mip", "compare", "instance_names", "load_instance", "load_labels", "make_labels", "plan_day", "replan",
    "solve_mip", "summarise", "violations",
]  # fmt: skip
