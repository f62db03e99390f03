"""Learning from several starts, and keeping the best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from featcore._engine import Phases, Sample, State
from featcore._learners.dictionary.learner import DictionaryLearner
from featcore._model import SAME_ATOM, match_atoms

_AGREEING = 0.9
"""The share of the kept atoms that every other start must find too."""


@dataclass(frozen=True)
class Restarts(Phases):
    """Runs a learner so many times. All starts hold out the same rows, so that their objectives can be compared."""

    learner: DictionaryLearner
    n_starts: int

    @property
    def count(self) -> int:
        return self.n_starts

    @property
    def sample(self) -> Sample:
        return self.learner.sample

    def learner_after(self, before: Sequence[State]) -> DictionaryLearner:
        return replace(self.learner, attempt=len(before))

    def latest_objective(self, state: State) -> float | None:
        """Return that of the start which is under way, and in the end that of the one which is kept."""
        done, planned = self.progress(state)
        return super().latest_objective(state) if done < planned else float(_objectives(self.states(state)).min())

    def _phase_name(self, state: State) -> str:
        (done, planned), states = self.progress(state), self.states(state)
        if done < planned:
            return f"start {len(states)} of {self.n_starts}"
        return f"kept start {_objectives(states).argmin() + 1} of {self.n_starts}"


def _objectives(states: Sequence[State]) -> np.ndarray:
    return np.array([state["scores"][-1, 1] if len(state["scores"]) else np.nan for state in states])


def best_start(states: Sequence[State], signed: bool) -> tuple[State, np.ndarray, np.ndarray]:
    """Return the best state, each start's objective, and the share of its atoms that each found."""
    objectives = _objectives(states)
    best = states[int(objectives.argmin())]

    def share_found(state: State) -> float:
        if state is best:
            return 1.0
        return len(match_atoms(best["atoms"], state["atoms"], signed).recurring) / len(best["atoms"])

    return best, objectives, np.array(list(map(share_found, states)))


def disagreement_message(objectives: np.ndarray, agreement: np.ndarray) -> str | None:
    if agreement.min() >= _AGREEING:
        return None
    return (
        f"The {len(objectives)} starts disagree: one found only {agreement.min():.0%} of the kept atoms, at a cosine "
        f"of {SAME_ATOM} or more. Their held-out objectives run from {objectives.min():.5g}, which is kept, to "
        f"{objectives.max():.5g}. Another seed may give other atoms, so read little into any one of them."
    )
