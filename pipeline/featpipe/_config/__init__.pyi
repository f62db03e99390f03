from .methods import accepted_keys
from .reading import ReadOptions, ReadSettings
from .sections import Gate, Patches, Slurm, Units, in_section
from .settings import (
    Settings,
    as_settings,
    extensions_of,
    learner_method,
    learner_of,
    output_named_in,
    read_settings,
    refused_settings,
    units_of,
    whitening_of,
)

__all__ = [
    "Gate",
    "Patches",
    "ReadOptions",
    "ReadSettings",
    "Settings",
    "Slurm",
    "Units",
    "accepted_keys",
    "as_settings",
    "extensions_of",
    "in_section",
    "learner_method",
    "learner_of",
    "output_named_in",
    "read_settings",
    "refused_settings",
    "units_of",
    "whitening_of",
]
