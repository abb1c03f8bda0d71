"""Which units run in each period of a profile: a MIP on the DC network, corrected until the AC network agrees."""

from opfnet.studies.commitment.result import Commitment
from opfnet.studies.commitment.rolling import commit_units

__all__ = ["Commitment", "commit_units"]
