"""Each row's chosen atoms and their coefficients, for the searches that refit them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from featcore._kernels import DOUBTFUL, WEAK_PIVOT
from featcore._torch.search import FoundCodes, OpenRows, precise


class Supports:
    """Keeps chosen atoms in slots of some `OpenRows`. A free slot has the atom -1, and a Gram row of the identity.

    Atoms are turned by their ``signs``, so where those are fixed no size is negative.
    """

    def __init__(self, rows: OpenRows, capacity: int, ridge: float = 0.0) -> None:
        self.rows, self._ridge = rows, ridge
        n_rows, like = len(rows), rows["scales"]
        rows.each |= {
            "chosen": rows["numbers"].new_zeros(n_rows, 0),
            "vectors": rows["rows"].new_zeros(n_rows, 0, rows.unit.shape[1]),
            "gram": like.new_zeros(n_rows, 0, 0),
            **{name: like.new_zeros(n_rows, 0) for name in ("sizes", "signs", "weights")},
        }
        self._widen(capacity)

    @property
    def live(self) -> Tensor:
        return self.rows["chosen"] >= 0

    def has(self, atoms: Tensor) -> Tensor:
        return (self.rows["chosen"] == atoms[:, None]).any(1)

    def magnitude(self) -> Tensor:
        """Return each row's norm plus its coefficients' sizes, to which its rounding is in proportion."""
        return self.rows["norms"] + self.rows["sizes"].abs().sum(1)

    def products(self, vectors: Tensor) -> Tensor:
        """Correlate a vector for each row with its chosen atoms."""
        return (self.rows["vectors"] @ vectors[:, :, None])[:, :, 0].to(precise(vectors)) * self.live

    def combination(self, amounts: Tensor) -> Tensor:
        return (amounts.to(self.rows.unit.dtype)[:, None] @ self.rows["vectors"])[:, 0]

    def solve(self, right: Tensor, among: Tensor | slice = slice(None)) -> Tensor:
        factor = torch.linalg.cholesky_ex(self.rows["gram"][among])[0]
        half = torch.linalg.solve_triangular(factor, right[:, :, None], upper=False)
        return torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, :, 0].nan_to_num(0, 0, 0)

    def update_residuals(self) -> None:
        self.rows.each["left"] = self.rows["rows"] - self.combination(self.rows["sizes"])

    def admit(
        self,
        wanted: Tensor,
        atoms: Tensor,
        vectors: Tensor,
        signs: Tensor,
        excess: Tensor,
        weights: Tensor | None,
        is_worth: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Raise a new atom to its optimum in the ``wanted`` rows, and say in which it was taken.

        ``excess`` is by how much its correlation passes its penalty. That is in proportion to its ``weights``. If
        those are given, signs are fixed, and an atom whose size reaches zero leaves. ``is_worth`` judges the fall in
        the objective.
        """
        rows = self.rows
        if self.live.all(1).any():
            self._widen(min(rows["chosen"].shape[1], 32))
        slots, changing = (~self.live).byte().argmax(1), ("sizes",) if weights is None else ("chosen", "gram", "sizes")
        before = {name: rows[name].clone() for name in changing}
        vectors = vectors * signs[:, None].to(vectors.dtype)
        right = self.products(vectors)
        own = vectors.square().sum(1).to(right.dtype) + self._ridge * rows.factors(atoms[:, None])[:, 0] ** 2
        sizes, gains, pivots = torch.zeros(3, len(rows), dtype=right.dtype, device=right.device)
        excess, among = excess.clone(), wanted.nonzero()[:, 0]
        while len(among):
            fit = self.solve(right[among], among)
            pivot = own[among] - (fit * right[among]).sum(1)
            pivots[among] = pivot = pivot.masked_fill(self._in_span(pivot, fit, among), 0)
            steps = torch.where(pivot > 0, excess[among] / pivot, math.inf)
            if weights is not None:  # an atom in the span helps only if it bears less penalty than those it stands for
                is_useless = (pivot == 0) & (sizes[among] == 0)
                fit[is_useless & ((fit * rows["weights"][among]).sum(1) < 0.999 * weights[among])] = 0
            steps, has_dropped = self.move(among, fit, steps, weights is not None)
            sizes[among] += steps
            gains[among] += steps * (excess[among] - steps * pivot / 2)
            excess[among] = (excess[among] - steps * pivot).clamp(min=0)
            if weights is None:
                break
            among, right = among[has_dropped], right * self.live
        is_weak = wanted & (pivots < WEAK_PIVOT)
        rows.mark(is_weak, DOUBTFUL)
        taken = wanted & (pivots > 0) & (is_worth(gains) if is_worth else True)
        if rows.unit.dtype != torch.float64:  # it is coded again in any case
            taken &= ~is_weak
        for name, old in before.items():
            rows.each[name] = torch.where(taken.view(-1, *[1] * (old.ndim - 1)), rows[name], old)
        at = taken.nonzero()[:, 0]
        news = {"chosen": atoms, "vectors": vectors, "signs": signs, "sizes": sizes, "weights": weights}
        for name, values in news.items():
            if values is not None:
                rows[name][at, slots[at]] = values[at]
        right.scatter_(1, slots[:, None], own[:, None])
        rows["gram"][at, slots[at]] = rows["gram"][at, :, slots[at]] = right[at]
        return taken

    def move(self, among: Tensor, fit: Tensor, steps: Tensor, fixed_signs: bool = True) -> tuple[Tensor, Tensor]:
        """Lower some rows' sizes by ``steps · fit``, or by less if one reaches zero, which then leaves.

        Returns the steps that were taken, and where an atom has left.
        """
        sizes, has_dropped = self.rows["sizes"][among], torch.zeros_like(steps, dtype=torch.bool)
        if fixed_signs:
            rates, leaving = (fit / (sizes + torch.finfo(sizes.dtype).tiny)).max(1)
            has_dropped = (rates > 0) & (rates * steps >= 1)
            steps = torch.where(has_dropped, 1 / rates, steps)
        steps = steps.nan_to_num(0, 0, 0)
        sizes -= steps[:, None] * fit
        self.rows["sizes"][among] = sizes.clamp(min=0) if fixed_signs else sizes
        if fixed_signs:
            self.drop(among[has_dropped], leaving[has_dropped])
        return steps, has_dropped

    def drop(self, among: Tensor, slots: Tensor) -> None:
        rows, gram = self.rows, self.rows["gram"]
        rows["chosen"][among, slots], rows["sizes"][among, slots] = -1, 0
        gram[among, slots] = gram[among, :, slots] = 0
        gram[among, slots, slots] = 1

    def finish(self, ending: Tensor, least: float = 0.0) -> None:
        """Record and end these rows. Coefficients of up to ``least`` times a row's norm are left out."""
        rows = self.rows
        if ending.any():
            wanted = ending[:, None] & (rows["sizes"].abs() > least * rows["norms"][:, None])
            rows.record(rows["chosen"].clamp(min=0), rows["sizes"] * rows["signs"], wanted)
            rows.keep(~ending)

    def _in_span(self, pivot: Tensor, fit: Tensor, among: Tensor) -> Tensor:
        """Say whether an atom's distance from the span could be rounding, that of the chosen ones included."""
        is_full = (self.live[among].sum(1) >= self.rows.unit.shape[1]) & (not self._ridge)
        return is_full | ((pivot < WEAK_PIVOT) & (pivot < 1e-12 * (1 + fit.abs().sum(1)) ** 2))

    def _widen(self, more: int) -> None:
        each, pad = self.rows.each, torch.nn.functional.pad
        count = each["chosen"].shape[1]
        each |= {name: pad(each[name], (0, more)) for name in ("sizes", "signs", "weights")}
        each["chosen"], each["vectors"] = (
            pad(each["chosen"], (0, more), value=-1),
            pad(each["vectors"], (0, 0, 0, more)),
        )
        each["gram"] = pad(each["gram"], (0, more, 0, more))
        each["gram"].diagonal(dim1=1, dim2=2)[:, count:] = 1


def with_gradient(rows: Tensor, atoms: Tensor, found: FoundCodes, bend: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Make dense codes that follow the rows and the atoms as a stationary point on the chosen atoms does.

    ``bend`` gives the penalty's second derivative at each coefficient.
    """
    codes = found.dense(len(atoms)).detach()
    if not (torch.is_grad_enabled() and (rows.requires_grad or atoms.requires_grad)) or not len(found.values):
        return codes
    chosen = codes.abs().topk(int(found.owners.bincount().max())).indices
    values = codes.gather(1, chosen)
    is_used = values != 0
    vectors, wide = atoms[chosen] * is_used[:, :, None], precise(rows)
    slopes = (vectors @ (rows - (values[:, None] @ vectors)[:, 0])[:, :, None]).to(wide)
    fixed = vectors.detach().to(wide)
    diagonal = torch.where(is_used, bend(values.to(wide)) if bend else 0, 1)
    change = torch.linalg.solve(fixed @ fixed.mT + diagonal.to(wide).diag_embed(), slopes - slopes.detach())
    return codes.scatter_add(1, chosen, change[:, :, 0].to(codes.dtype))
