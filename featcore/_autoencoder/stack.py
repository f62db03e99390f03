"""The phases of training: survey and train each layer on the codes of the one before, then tune the whole."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from featcore._autoencoder.design import Design, Survey, Units
from featcore._autoencoder.objective import Reconstruction
from featcore._blocks import Learner, State
from featcore._network import Network
from featcore._phases import Phases
from featcore._sampling import Sample


@dataclass(frozen=True)
class Stack(Phases):
    design: Design
    sample: Sample
    fine_tune: bool
    solver: Callable[[Reconstruction], Learner]
    trained: Network | None = None  # to start from: after one survey, it is only tuned

    @property
    def count(self) -> int:
        depth = len(self.design.widths)
        return 2 if self.trained else 2 * depth + (self.fine_tune and depth > 1)

    def learner_after(self, before: Sequence[State]) -> Learner:
        if len(before) % 2 or len(before) == 2 * len(self.design.widths):
            return self.solver(self.problem_after(before))
        return self._survey(before)

    def problem_after(self, before: Sequence[State]) -> Reconstruction:
        design, layer = self.design, len(before) // 2
        if self.trained or layer == len(design.widths):
            start = self.trained or self.network(before)
            return Reconstruction(design, self._survey([]), self._outer_units(before), start)
        output = design.activation if layer else design.output_activation
        own = dataclasses.replace(design, widths=design.widths[layer : layer + 1], output_activation=output)
        return Reconstruction(own, self._survey(before[:-1]), Units.of(own, before[-1], outermost=layer == 0))

    def trainings(self, states: Sequence[State]) -> list[tuple[Reconstruction, State]]:
        """Each phase that trained, with its last state."""
        return [(self.problem_after(states[:number]), state) for number, state in enumerate(states) if "x" in state]

    def network(self, states: Sequence[State]) -> Network:
        """What these phases have made, for rows in their own units, less the `origin`."""
        whole = Network((), ())
        for problem, state in self.trainings(states):
            part = problem.weights(state["x"]).in_own_units(problem.units)
            whole = part if problem.start else Network(whole.encoder + part.encoder, part.decoder + whole.decoder)
        return whole

    def origin(self, states: Sequence[State]) -> np.ndarray:
        units = self._outer_units(states)
        return units.mean - units.offset

    def _outer_units(self, states: Sequence[State]) -> Units:
        return Units.of(self.design, states[0], outermost=self.trained is None)

    def _survey(self, before: Sequence[State]) -> Survey:
        return Survey(self.sample, self.network(before).encoder, self.origin(before) if before else None)
