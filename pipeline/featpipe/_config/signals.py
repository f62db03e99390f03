"""The keys of a run file whose learner takes whole signals or images, and cuts no patches."""

from typing import Any

from featcore._base import InputError
from featcore._learners import Estimator
from featcore._torch import NATIVE
from featpipe._config.sections import Patches, RowKeys

_IN_PLACE = "it reads whole signals where they are"
_OF_PATCHES = {
    "count": _IN_PLACE,
    "stride": "its atoms may lie at every position",
    "keep_blank": _IN_PLACE,
    "remove_mean": "baseline in [learner] takes its place",
    "normalize_contrast": "a coefficient keeps each occurrence's size",
}


def signal_patches(given: dict[str, Any], learner: Estimator) -> Patches:
    """Refuse the given keys that such a learner cannot follow, and return how its files are read.

    An atom's ``size`` and the ``channel_axis`` may stand in ``[patches]`` or in ``[learner]``.
    """
    patches, own, usual = given.get("patches") or {}, given["learner"], Patches().model_dump()
    refused = {
        f"[patches] {key}": why for key, why in _OF_PATCHES.items() if patches.get(key, usual[key]) != usual[key]
    }
    refused |= {
        f"[rows] {key}": _IN_PLACE for key in RowKeys(**given.get("rows", {})).model_dump(exclude_defaults=True)
    }
    if given.get("whitening") is not None:
        refused["[whitening]"] = _OF_PATCHES["remove_mean"]
    if given.get("mask_nan"):
        refused["mask_nan"] = "it takes no missing values, so split the files at their gaps"
    if given.get("device", NATIVE) != NATIVE:
        refused["device"] = "it runs on the CPU"
    for key, why in refused.items():
        raise InputError(f"{key} cannot go with a convolutional learner: {why}; take it out")
    shared = {key: own[key] for key in ("size", "channel_axis") if own.get(key) not in (None, "auto")}
    for key, value in shared.items():
        if patches.get(key) not in (None, value):
            raise InputError(f"{key} is {patches[key]} in [patches] and {value} in [learner]; keep one of them")
    return Patches(**{"size": learner.get_params()["size"]} | patches | shared)
