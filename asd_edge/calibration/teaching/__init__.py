"""Updating a model's machines on the device. Only `propose_update` changes the graph.

Each `propose_*` function writes nothing, and returns a `Proposal` to `describe` and `apply`.
"""

from asd_edge.calibration.teaching.enrolment import enroll, propose_enrolment, propose_sound
from asd_edge.calibration.teaching.known_faults import propose_marking, propose_unmarking
from asd_edge.calibration.teaching.proposal import Proposal
from asd_edge.calibration.teaching.rollout import propose_update
from asd_edge.calibration.teaching.thresholds import propose_threshold, set_false_flag_rate
from asd_edge.calibration.teaching.undo import propose_removal, propose_undo

__all__ = [
    "Proposal",
    "enroll",
    "propose_enrolment",
    "propose_marking",
    "propose_removal",
    "propose_sound",
    "propose_threshold",
    "propose_undo",
    "propose_unmarking",
    "propose_update",
    "set_false_flag_rate",
]
