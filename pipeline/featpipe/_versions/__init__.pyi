from .comparison import PartMeasures, baseline_of, compare_parts, compare_tiles, sampled_covariance, usual_since
from .drift import MeanCovariance, measure_drift
from .folders import COVARIANCE, PROFILE, Version, VersionFolders, model_in
from .frozen import FrozenLoss, frozen_loss
from .gate import GateVerdict, both_unseen, cannot_take, judge
from .previous import PreviousVersion, treats_contrast_alike
from .profile import DataProfile, new_rows
from .publisher import Publisher
from .state import PublishedState
from .stores import DamageNote, parked_patches
from .trained_model import ModelOrPath, TrainedModel, is_among_sources
from .verification import find_damage

__all__ = [
    "COVARIANCE",
    "PROFILE",
    "DamageNote",
    "DataProfile",
    "FrozenLoss",
    "GateVerdict",
    "MeanCovariance",
    "ModelOrPath",
    "PartMeasures",
    "PreviousVersion",
    "PublishedState",
    "Publisher",
    "TrainedModel",
    "Version",
    "VersionFolders",
    "baseline_of",
    "both_unseen",
    "cannot_take",
    "compare_parts",
    "compare_tiles",
    "find_damage",
    "frozen_loss",
    "is_among_sources",
    "judge",
    "measure_drift",
    "model_in",
    "new_rows",
    "parked_patches",
    "sampled_covariance",
    "treats_contrast_alike",
    "usual_since",
]
