"""Learners that run one after another, as one learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore._engine.engine import Engine
from featcore._engine.training import Learner, State, objective_of


class Phases:
    @property
    def count(self) -> int:
        raise NotImplementedError

    def learner_after(self, before: Sequence[State]) -> Learner:
        """Make a phase's learner, from the last states of the phases before it."""
        raise NotImplementedError

    def start(self, engine: Engine) -> State:
        return _joined([self.learner_after([]).start(engine)])

    def progress(self, state: State) -> tuple[int, int]:
        states = self.states(state)
        each = [self.learner_after(states[:number]).progress(own) for number, own in enumerate(states)]
        done, planned = zip(*each, strict=True)
        return sum(done), sum(planned) + (self.count - len(states)) * max(*planned, 1)

    def latest_objective(self, state: State) -> float | None:
        return objective_of(*self.last(state))

    def step(self, engine: Engine, state: State) -> State:
        *before, own = self.states(state)
        learner = self.learner_after(before)
        done, planned = learner.progress(own)
        if done < planned:
            return _joined([*before, learner.step(engine, own)])
        return _joined([*before, own, self.learner_after([*before, own]).start(engine)])

    def states(self, state: State) -> list[State]:
        """Split a state into those of the phases that have begun."""
        states: list[State] = [{} for _ in range(int(state["begun"]))]
        for key in state.keys() - {"begun"}:
            phase, name = key.split("/", 1)
            states[int(phase)][name] = state[key]
        return states

    def last(self, state: State) -> tuple[Any, State]:
        """Return the latest phase's learner and state."""
        *before, own = self.states(state)
        return self.learner_after(before), own


@dataclass(frozen=True)
class TwoPhases(Phases):
    """Runs one learner, and then a second that is made from the first one's last state."""

    first: Learner
    second: Callable[[State], Learner]

    @property
    def count(self) -> int:
        return 2

    def learner_after(self, before: Sequence[State]) -> Learner:
        return self.second(before[0]) if before else self.first


def _joined(states: Sequence[State]) -> State:
    named = {f"{phase}/{name}": value for phase, state in enumerate(states) for name, value in state.items()}
    return {"begun": np.array(len(states)), **named}
