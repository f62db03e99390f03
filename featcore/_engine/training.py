"""The `Learner` interface, and the loop that drives a learner from its start, or from a checkpoint, to its end."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from featcore._base import InputError, serial_blas
from featcore._engine.engine import Engine
from featcore._torch import is_on_device, to_host

State = dict[str, Any]
"""All that a learner carries from one step to the next."""


Watch = Callable[[int, int, float | None, str], None]
"""Hears, after each step, the work that is done, the work that is planned, any objective, and any phase's name."""

CHAIN_WORK = 2**34
"""Steps on gathered rows are chained in one job, until rows times parameters come to this: a second or two."""


class StateRecord:
    """Converts a dataclass of arrays and numbers to a learner's `State`, and back."""

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(**{name: value if value.ndim else value.item() for name, value in state.items()})

    def state(self) -> State:
        return {name: value if is_on_device(value) else np.asarray(value) for name, value in vars(self).items()}


class Learner(Protocol):
    """The protocol for a training algorithm that works in steps, passing on a state: a dict of arrays and numbers.

    A run saves the state as its checkpoint, and may resume from it in another process. So a learner must keep no
    training state on itself, must not modify a state in place, and must seed its random draws from its arguments and
    the state.

    If it has a method ``latest_objective(state)``, the progress display shows the number that this returns.
    """

    def start(self, engine: Engine) -> State:
        """Return the first state."""

    def step(self, engine: Engine, state: State) -> State:
        """Return the next state."""

    def progress(self, state: State) -> tuple[int, int]:
        """Return the work done and the work planned, in rows or in steps. Training ends when they are equal."""


class CheckpointStore(Protocol):
    """Keeps a learner's state beyond the life of its process."""

    def last_state(self) -> State | None: ...

    def keep_state(self, state: State) -> None:
        """Take a state to store. It may be stored later, so no step changes a state's arrays in place."""


def objective_of(learner: Learner, state: State) -> float | None:
    """Return a learner's latest objective, if it says."""
    method = getattr(learner, "latest_objective", None)
    value = method(state) if callable(method) else None
    return None if value is None else float(value)


def _phase_of(learner: Learner, state: State) -> str:
    method = getattr(learner, "_phase_name", None)
    return method(state) if method else ""


def train(
    learner: Learner,
    engine: Engine,
    watch: Watch | None = None,
    store: CheckpointStore | None = None,
) -> State:
    with serial_blas():
        state = store.last_state() if store else None
        while True:
            if state is not None:
                done, planned = learner.progress(state)
                if watch:
                    watch(done, planned, objective_of(learner, state), _phase_of(learner, state))
                if done >= planned:
                    return {name: to_host(value) for name, value in state.items()}
            method = "start" if state is None else "step"
            state = learner.start(engine) if state is None else learner.step(engine, state)
            if not isinstance(state, dict):
                raise InputError(
                    f"{type(learner).__name__}.{method} must return its state as a dict, not {state!r:.80}"
                )
            if store:
                store.keep_state(state)
