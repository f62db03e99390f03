"""The coders that run files and model files can name."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from featcore._base import InputError, Registry, construct
from featcore._coding.coder import Coder, check_coder_class

CODERS: Registry[type[Coder]] = Registry(
    "featcore.coders",
    "featcore:Coder",
    {
        "mp": "featcore._coding.mp:MP",
        "omp": "featcore._coding.omp:OMP",
        "lasso": "featcore._coding.lasso:Lasso",
        "group_lasso": "featcore._coding.group_lasso:GroupLasso",
        "lp": "featcore._coding.lp:Lp",
        "soft_threshold": "featcore._coding.threshold:SoftThreshold",
        "network": "featcore._coding.network:Network",
    },
    unlisted=["network"],  # only a learner makes one
)


def coder_from_run_file(kind: type[Coder], arguments: Mapping[str, Any]) -> Coder:
    """Make a coder from a run file's keys. TOML has only lists, so one becomes an array where the field is typed so."""
    check_coder_class(kind)
    arrays = [each.name for each in dataclasses.fields(kind) if "ndarray" in str(each.type).lower()]
    lists = {name: arguments[name] for name in arrays if isinstance(arguments.get(name), list)}
    return construct(kind, {**arguments, **{name: _as_array(name, values) for name, values in lists.items()}})


def _as_array(name: str, values: list[Any]) -> np.ndarray:
    with suppress(ValueError):
        if (array := np.array(values)).dtype.kind in "biuf":
            return array
    raise InputError(f"{name} must be a list of numbers, or of equally long lists of them")


def package_of_coder(coder: Coder) -> dict[str, str]:
    """Return the name and the version of the package that registers a coder, or nothing for a built-in one."""
    return CODERS.package_of(CODERS.name_of(type(coder)) or "")
