"""The lasso by an active set, and the ℓp penalty by reweighting it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from featcore._kernels import CANCELLATION, CUT_SHORT, DOUBTFUL
from featcore._torch.search import BatchSearch, FoundCodes, OpenRows
from featcore._torch.supports import Supports, with_gradient

_FIRST_SLOTS, _USUAL_SLOTS = 8, 128
_REWEIGHTINGS = 200_000


@dataclass(frozen=True)
class ActiveSetLasso(BatchSearch):
    """Admits the atom that most violates the optimality conditions, until none does."""

    alpha: float
    budget: int
    l2: float = 0.0
    positive: bool = False
    power: float = 1.0  # of an atom's factor, which multiplies alpha

    def _values_a_row(self, n_atoms: int, n_features: int) -> int:
        slots = min(n_atoms, _USUAL_SLOTS if self.l2 else min(n_features, _USUAL_SLOTS))
        return 4 * n_atoms + 2 * (slots + 4) * n_features + 8 * slots**2

    def differentiable(self, rows: Tensor, atoms: Tensor, found: FoundCodes) -> Tensor:
        return with_gradient(rows, atoms, found, lambda values: torch.full_like(values, self.l2))

    @torch.no_grad()
    def _solve(self, rows: OpenRows) -> None:
        supports = Supports(rows, _FIRST_SLOTS, self.l2)
        rows.each["drift"] = torch.full_like(rows["norms"], math.inf)
        for _ in range(self.budget):
            self._finish(supports, self._step(supports))
            if not len(rows):
                return
        rows.mark(everyone := rows["numbers"] >= 0, CUT_SHORT)
        self._finish(supports, everyone)

    def _finish(self, supports: Supports, ending: Tensor) -> None:
        supports.finish(ending, 1e-15)

    def _step(self, supports: Supports) -> Tensor:
        """Admit an atom, or take out the chosen ones' drift. Returns the rows that have ended."""
        rows, magnitude, dtype = supports.rows, supports.magnitude(), supports.rows.unit.dtype
        alphas, weights = self.alpha / rows["scales"], rows.factors() ** self.power
        scores = rows.correlations(rows["left"])
        if self.l2:
            chosen = rows["chosen"].clamp(min=0)
            scores.scatter_add_(
                1, chosen, (-self.l2 * rows.factors(chosen) ** 2 * rows["sizes"] * rows["signs"]).to(dtype)
            )
        excess = (scores.clone() if self.positive else scores.abs()).addcmul_(
            alphas.to(dtype)[:, None], weights.to(dtype), value=-1
        )
        peaks, atoms = excess.max(1, keepdim=True)
        peaks, noise = peaks[:, 0].to(alphas.dtype), (2 + supports.live.sum(1) / 16) * rows.rounding * magnitude
        is_met = peaks <= noise
        is_blurred = (supports.live & (noise[:, None] > 1e-3 * alphas[:, None] * rows["weights"])).any(1)
        has_drifted = ~is_met & supports.has(atoms[:, 0])  # nothing is wrong by more than a chosen atom's own drift
        gives_up = has_drifted & (peaks > rows["drift"] / 2)
        rows.mark(gives_up | (is_met & (is_blurred | (magnitude > CANCELLATION * rows["norms"]))), DOUBTFUL)
        wanted = ~is_met & ~has_drifted
        rows["drift"][wanted & (peaks > 16 * noise)] = math.inf
        if len(among := (has_drifted & ~gives_up).nonzero()[:, 0]):
            wrong = alphas[:, None] * rows["weights"] - rows["signs"] * scores.gather(1, rows["chosen"].clamp(min=0))
            fit = supports.solve((wrong * supports.live)[among], among)
            has_dropped = supports.move(among, fit, torch.ones_like(peaks[among]))[1]
            rows["drift"][among] = torch.where(has_dropped, rows["drift"][among], peaks[among])
        signs, weight = scores.gather(1, atoms)[:, 0].sign().to(peaks.dtype), rows.factors(atoms)[:, 0] ** self.power
        taken = supports.admit(wanted, atoms[:, 0], rows.vectors(atoms)[:, 0], signs, peaks, weight)
        supports.update_residuals()
        return is_met | gives_up | (wanted & ~taken)


@dataclass(frozen=True)
class ReweightedLasso(ActiveSetLasso):
    """Takes the atoms that its lasso proposes to a stationary point of the penalty ``weight·Σ|z|^p``."""

    weight: float = 0.0
    p: float = 0.5

    def differentiable(self, rows: Tensor, atoms: Tensor, found: FoundCodes) -> Tensor:
        p = self.p
        return with_gradient(rows, atoms, found, lambda values: self.weight * p * (p - 1) * values.abs() ** (p - 2))

    def _finish(self, supports: Supports, ending: Tensor) -> None:
        rows, p = supports.rows, self.p
        if not len(among := ending.nonzero()[:, 0]):
            return
        start, factors = supports.products(rows["rows"]), rows.factors(rows["chosen"].clamp(min=0))
        weights = self.weight * (rows["scales"] ** (p - 2))[:, None] * factors**p
        # Undo the lasso's shrinkage first: a small coefficient has a steep slope, and would die of it.
        self._reweight(supports, among, start, 0 * weights)
        for _ in range(_REWEIGHTINGS):
            is_still = (
                self._reweight(supports, among, start, weights) <= max(rows.rounding, 1e-10) * rows["norms"][among]
            )
            sizes = rows["sizes"][among]  # at a stationary point, this is what setting one to zero would save
            savings, leaving = (weights[among] * (1 - p) * sizes**p - sizes**2 / 2).max(1)
            drops = is_still & (savings > 0)
            supports.drop(among[drops], leaving[drops])
            if not len(among := among[~is_still | drops]):
                break
        rows.status[rows["numbers"][among]] = CUT_SHORT
        above_empty = ((1 - p / 2) * weights * rows["sizes"] ** p - rows["sizes"] * start / 2).sum(1)
        rows["sizes"][ending & (above_empty >= 0)] = 0
        supports.finish(ending)

    def _reweight(self, supports: Supports, among: Tensor, start: Tensor, weights: Tensor) -> Tensor:
        """Solve the lasso whose weights are the penalty's slopes at the present code. Returns the largest change."""
        sizes = supports.rows["sizes"][among]
        slopes = weights[among] * self.p * (sizes + torch.finfo(sizes.dtype).tiny) ** (self.p - 1)
        fit = sizes - supports.solve(torch.where(supports.live[among], start[among] - slopes, 0), among)
        has_dropped = supports.move(among, fit, torch.ones_like(sizes[:, 0]))[1]
        return fit.abs().amax(1).masked_fill(has_dropped, math.inf)
