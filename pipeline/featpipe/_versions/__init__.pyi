from .drift import COVARIANCE, MeanCovariance, measure_drift
from .folders import Version, VersionFolders
from .gate import GateVerdict, both_unseen, judge
from .previous import PreviousVersion
from .publisher import PublishedState, Publisher, model_in

__all__ = [
    "COVARIANCE",
    "GateVerdict",
    "MeanCovariance",
    "PreviousVersion",
    "PublishedState",
    "Publisher",
    "Version",
    "VersionFolders",
    "both_unseen",
    "judge",
    "measure_drift",
    "model_in",
]
