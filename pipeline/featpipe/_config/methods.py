"""The sections whose keys are an estimator's or a coder's own arguments."""

import inspect
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from featcore._base import InputError, Registry, construct
from featcore._coding import CODERS
from featcore._learners import DEFAULT_LEARNER, LEARNERS, check_for_run

T = TypeVar("T")

NOT_IN_RUN_FILES = {
    "random_state": "set seed at the top of the run file",
    "n_jobs": "use --workers",
    "sparse_output": "codes are always stored sparse",
    "coder": "describe it in a [coder] section",
}


def choose_method(registry: Registry[T], section: Mapping[str, Any]) -> tuple[T, dict[str, Any]]:
    """Return the class that a section's ``method`` names, and the section's other keys."""
    arguments = dict(section)
    if "method" not in arguments:
        raise InputError(f"needs a method: one of {', '.join(map(repr, registry.names()))}")
    return registry.choose(arguments.pop("method")), arguments


def accepted_keys(name: str, section: Mapping[str, Any]) -> Collection[str]:
    """Return the arguments of the learner or the coder that a section names, or none if it names none."""
    with suppress(InputError):
        if name == "learner":
            return inspect.signature(LEARNERS.choose(section.get("method", DEFAULT_LEARNER))).parameters
        if name == "coder":
            return inspect.signature(CODERS.choose(section.get("method"))).parameters
    return ()


def make_estimator(kind: Any, arguments: Mapping[str, Any], seed: int) -> Any:
    """Make an estimator from a section's keys and the run's seed, and check its arguments."""
    estimator = construct(kind, arguments, NOT_IN_RUN_FILES)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    check_for_run(estimator)
    return estimator
