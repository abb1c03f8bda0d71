"""Unit commitment, and its re-planning within the day when only so many units may be re-declared."""

from opfnet.discrete.commitment.checker import violations
from opfnet.discrete.commitment.exact import plan_day, solve_mip
from opfnet.discrete.commitment.formulation import Prices, commitment_mip
from opfnet.discrete.commitment.instance import Instance, Units
from opfnet.discrete.commitment.mip import Mip
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import Problem
from opfnet.discrete.commitment.reading import instance_names, load_instance
from opfnet.discrete.commitment.variations import Variations

__all__ = [
    "Instance",
    "Mip",
    "Plan",
    "Prices",
    "Problem",
    "Units",
    "Variations",
    "commitment_mip",
    "instance_names",
    "load_instance",
    "plan_day",
    "solve_mip",
    "violations",
]
