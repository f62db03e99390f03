from .reading import ReadOptions, ReadSettings
from .sections import Gate, Patches, Slurm, in_section
from .settings import (
    Settings,
    as_settings,
    extensions_of,
    learner_method,
    learner_of,
    output_named_in,
    read_settings,
    refused_settings,
    whitening_of,
)

__all__ = [
    "Gate",
    "Patches",
    "ReadOptions",
    "ReadSettings",
    "Settings",
    "Slurm",
    "as_settings",
    "extensions_of",
    "in_section",
    "learner_method",
    "learner_of",
    "output_named_in",
    "read_settings",
    "refused_settings",
    "whitening_of",
]
