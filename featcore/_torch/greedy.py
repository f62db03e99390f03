"""Matching pursuit and orthogonal matching pursuit."""

from dataclasses import dataclass
from itertools import chain, repeat

import torch
from torch import Tensor

from featcore._kernels import CANCELLATION, CUT_SHORT, DOUBTFUL, FAINT, StoppingRule
from featcore._torch.search import BatchSearch, FoundCodes, OpenRows, norms_of
from featcore._torch.supports import Supports, with_gradient

_USUAL_SLOTS = 32


def _is_within_tol(rows: OpenRows, tol: float, magnitude: Tensor) -> Tensor:
    """Say which residuals are small enough, and mark those that are too close to call."""
    left, limit = norms_of(rows["left"]), max(tol, 0) ** 0.5 / rows["scales"]
    if tol >= 0:
        rows.mark((left - limit).abs() < 16 * rows.rounding * magnitude, DOUBTFUL)
    return left <= limit


@dataclass(frozen=True)
class MatchingPursuit(BatchSearch):
    """Its steps are differentiable as they are."""

    stop: StoppingRule
    budget: int

    def _solve(self, rows: OpenRows) -> None:
        for step in range(self.stop.n_nonzero):
            rows.keep(~_is_within_tol(rows, self.stop.tol, rows["norms"]))
            if step == self.budget:
                rows.mark(rows["numbers"] >= 0, CUT_SHORT)
            if step == self.budget or not len(rows):
                return
            peaks, atoms = rows.correlations(rows["left"]).abs_().max(1, keepdim=True)
            vectors, goes_on = rows.vectors(atoms)[:, 0], peaks > 4 * rows.resolution * rows["norms"][:, None]
            amounts = (vectors * rows["left"]).sum(1, keepdim=True)
            rows.mark(goes_on[:, 0] & (peaks[:, 0] < FAINT * rows["norms"]), DOUBTFUL)
            rows.record(atoms, amounts, goes_on)
            rows.each["left"] = rows["left"] - amounts * vectors
            rows.keep(goes_on[:, 0])


@dataclass(frozen=True)
class OrthogonalPursuit(BatchSearch):
    """Looks at all atoms for each step; or in ``rounds``, at a list that one product in half precision has made."""

    stop: StoppingRule
    budget: int
    positive: bool = False
    by_residual: bool = False
    rounds: tuple[tuple[int, int], ...] = ()  # each one's steps, and the atoms that it lists

    def _values_a_row(self, n_atoms: int, n_features: int) -> int:
        slots, listed = min(self.stop.n_nonzero, 4 * _USUAL_SLOTS, n_features), max((0, *dict(self.rounds).values()))
        return (2 if self.rounds else 4) * n_atoms + 2 * (slots + listed + 4) * n_features + 8 * slots**2

    def differentiable(self, rows: Tensor, atoms: Tensor, found: FoundCodes) -> Tensor:
        return with_gradient(rows, atoms, found, None)

    @torch.no_grad()
    def _solve(self, rows: OpenRows) -> None:
        most = min(self.stop.n_nonzero, *rows.unit.shape)
        supports = Supports(rows, min(most, _USUAL_SLOTS) + self.positive)
        if self.by_residual:
            rows.each["distances"] = rows["rows"].new_ones(len(rows), len(rows.unit))
        # The last round is repeated for rows whose list ran out, as when it held copies of a few atoms.
        rounds = chain(self.rounds, repeat(self.rounds[-1] if self.rounds else (1, 0)))
        steps = (count * (step == 0) if count else None for n_steps, count in rounds for step in range(n_steps))
        screen = rows.unit.half() if self.rounds and rows.unit.device.type != "cpu" else rows.unit
        is_stuck = torch.zeros_like(rows["numbers"], dtype=torch.bool)
        for step, count in enumerate(steps):
            magnitude = supports.magnitude()
            rows.mark(magnitude > (1 + CANCELLATION) * rows["norms"], DOUBTFUL)
            ending = is_stuck | _is_within_tol(rows, self.stop.tol, magnitude)
            ending |= supports.live.sum(1) >= (self.stop.n_nonzero if self.positive else most)
            if step == self.budget:
                rows.mark(~ending, CUT_SHORT)
            supports.finish(ending | (step == self.budget))
            if not len(rows):
                return
            if count:
                self._list(rows, screen, count)
            is_stuck = ~self._step(supports) & (count != 0)  # within a round, a row waits for the next list

    def _list(self, rows: OpenRows, screen: Tensor, count: int) -> None:
        scores = torch.nn.functional.normalize(rows["left"], eps=1e-30).to(screen.dtype) @ screen.T
        scores = scores * rows["stretch"] if "stretch" in rows.each else scores
        listed = (scores if self.positive else scores.abs_()).topk(count, sorted=False).indices.sort(1).values
        rows.each |= {"listed": listed, "listed vectors": rows.vectors(listed)}

    def _step(self, supports: Supports) -> Tensor:
        """Add each row's best atom, unless a rule forbids it. Returns where one was added."""
        rows, magnitude = supports.rows, supports.magnitude()
        if self.rounds:
            scores = (rows["listed vectors"] @ rows["left"][:, :, None])[:, :, 0]
        else:
            scores = rows.correlations(rows["left"])
        merits = scores if self.positive else scores.abs()
        if self.by_residual:  # no atom counts as nearer to the span than this, or one in it would win on rounding
            merits *= rows["distances"].clamp(min=max(16 * rows.rounding, 1e-10)).rsqrt()
        best = merits.argmax(1, keepdim=True)
        atoms, found = rows["listed"].gather(1, best) if self.rounds else best, scores.gather(1, best)[:, 0]
        peaks, vectors = (found if self.positive else found.abs()).to(magnitude.dtype), rows.vectors(atoms)[:, 0]
        rows.mark((peaks > 0) & (peaks < FAINT * rows["norms"]), DOUBTFUL)
        wanted = (peaks > 2 * rows.rounding * magnitude) & ~supports.has(atoms[:, 0])
        if self.by_residual:
            apart = vectors - supports.combination(supports.solve(supports.products(vectors)))
            rows["distances"].sub_(rows.correlations(torch.nn.functional.normalize(apart)).square())
        penalties, faint = self.stop.penalty / rows["scales"] ** 2, (rows.resolution * magnitude) ** 2
        taken = supports.admit(
            wanted,
            atoms[:, 0],
            vectors,
            found.sign().to(peaks.dtype),
            peaks,
            rows.factors(atoms)[:, 0] if self.positive else None,
            lambda gains: (gains >= penalties) & (gains > faint),
        )
        supports.update_residuals()
        return taken
