"""The phases of training: survey and train each layer on the codes of the one before, then tune the whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from featcore._coding import Network
from featcore._engine import Learner, Phases, Sample, State
from featcore._learners.autoencoder.architecture import Architecture, InputMoments, Scaling
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.autoencoder.sparse_problem import SparseProblem, has_sparse_steps


@dataclass(frozen=True)
class LayerwiseTraining(Phases):
    architecture: Architecture
    sample: Sample
    fine_tune: bool
    solver: Callable[[AutoencoderProblem], Learner]
    trained: Network | None = None  # to start from: after one survey, it is only tuned
    atoms: np.ndarray | None = None  # or else, for one layer to start from

    @property
    def count(self) -> int:
        depth = len(self.architecture.widths)
        return 2 if self.trained else 2 * depth + (self.fine_tune and depth > 1)

    def learner_after(self, before: Sequence[State]) -> Learner:
        if len(before) % 2 or len(before) == 2 * len(self.architecture.widths):
            return self.solver(self.problem_after(before))
        return self._moments(before)

    def problem_after(self, before: Sequence[State]) -> AutoencoderProblem:
        architecture, layer = self.architecture, len(before) // 2
        if self.trained or layer == len(architecture.widths):
            start = self.trained or self.network(before)
            return problem_for(architecture, self._moments([]), self._outer_scaling(before), start)
        own = architecture.of_layer(layer)
        scaling = Scaling.of(own, before[-1], outermost=layer == 0)
        return problem_for(own, self._moments(before[:-1]), scaling, atoms=self.atoms)

    def trainings(self, states: Sequence[State]) -> list[tuple[AutoencoderProblem, State]]:
        """List each phase that trained, with its last state."""
        return [(self.problem_after(states[:number]), state) for number, state in enumerate(states) if "x" in state]

    def network(self, states: Sequence[State]) -> Network:
        """Return what these phases have made, for rows in their own units, less the `origin`."""
        whole = Network((), ())
        for problem, state in self.trainings(states):
            part = problem.weights(np.asarray(state["x"])).unscaled(problem.scaling)
            whole = part if problem.start else Network(whole.encoder + part.encoder, part.decoder + whole.decoder)
        return whole

    def origin(self, states: Sequence[State]) -> np.ndarray:
        scaling = self._outer_scaling(states)
        return scaling.mean - scaling.offset

    def _outer_scaling(self, states: Sequence[State]) -> Scaling:
        return Scaling.of(self.architecture, states[0], outermost=self.trained is None)

    def _moments(self, before: Sequence[State]) -> InputMoments:
        return InputMoments(self.sample, self.network(before).encoder, self.origin(before) if before else None)


def problem_for(
    architecture: Architecture,
    moments: InputMoments,
    scaling: Scaling,
    start: Network | None = None,
    atoms: np.ndarray | None = None,
) -> AutoencoderProblem:
    kind = SparseProblem if has_sparse_steps(architecture) else AutoencoderProblem
    return kind(architecture, moments, scaling, start, atoms)
