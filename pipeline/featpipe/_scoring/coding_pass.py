"""The last pass over the rows: code them with the finished model, store the codes, and score them."""

import dataclasses
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from featcore._coding import Coder, PreparedCoder, concatenate_codes, take_rows, to_csr
from featcore._engine import Rows, Sample, all_blocks, block_rows, merge_tree
from featcore._kernels import CUT_SHORT, CodeBatch
from featcore._learners import Moments
from featcore._model import ContrastNormalization, Model, prepared_coder
from featpipe._cluster import StageContext, run_resumable
from featpipe._data import ShardRows
from featpipe._scoring.row_statistics import NormHistogram, TopActivations
from featpipe._storage import create_codes, read_back, write_piece

_PIECE_BLOCKS, _PIECE_VALUES = 16, 2**22
"""A task's codes are one piece: so many blocks, or fewer where codes are dense."""


@dataclass(frozen=True)
class CodingTotals:
    """Holds sums over the rows that were coded, and over those of them that are scored."""

    n_coded: int
    n_empty: int
    n_unfinished: int
    uses: np.ndarray  # for each atom
    n_nonzero: int  # from here on, of the scored rows
    error: float  # in the input's units
    objective: float  # in the atoms' space
    moments: Moments
    norms: list[NormHistogram] = field(default_factory=list)  # for the report, of every row: one, or none
    top_activations: list[TopActivations] = field(default_factory=list)

    def __add__(self, other: "CodingTotals") -> "CodingTotals":
        both = CodingTotals(*(getattr(self, f.name) + getattr(other, f.name) for f in dataclasses.fields(self)))
        norms, top_activations = both.norms, both.top_activations
        return dataclasses.replace(
            both, norms=norms and [merge_tree(norms)], top_activations=top_activations and [merge_tree(top_activations)]
        )

    def usage(self) -> dict[str, int]:
        return {"atoms": len(self.uses), "unused_atoms": int((self.uses == 0).sum()), "rows_coded": self.n_coded}

    def scores(self) -> dict[str, Any]:
        count, spread = self.moments.count, float(self.moments.scatter.sum())
        return {
            "rows": count,
            "squared_error": self.error / count,
            "explained_variance": 1 - self.error / spread if spread else None,
            "objective": self.objective / count,
            "mean_nonzeros": self.n_nonzero / count,
        }


def code_all(
    context: StageContext,
    model: Model,
    rows: Rows,
    target: str | None,
    scored: Sample | None,
    noting: bool = False,
    name: str = "codes",
) -> CodingTotals:
    """Store every row's code and label at ``target``, if there is one, and score the held-out rows of ``scored``.

    With ``noting``, it also notes what the report needs. Its checkpoints go by ``name``.
    """
    size, blocks = block_rows(rows.shape[1]), all_blocks(rows.shape)
    prepared = prepared_coder(model, rows)
    count = min(max(_PIECE_VALUES // (size * prepared.max_nonzeros), 1), _PIECE_BLOCKS)
    if target:
        create_codes(target, (rows.shape[0], len(model.atoms)), count * size, rows.dtype, model.id)
    groups = [blocks[start : start + count] for start in range(0, len(blocks), count)]
    calls = [
        partial(_code_piece, model, prepared.coder, rows, *piece, target, scored, noting) for piece in enumerate(groups)
    ]
    amounts = [len(group) * size for group in groups]
    return merge_tree(
        run_resumable(context, name, calls, amounts, partial(read_back, target, _has_labels(rows)) if target else None)
    )


def _code_piece(
    model: Model,
    settled: Coder,
    rows: Rows,
    number: int,
    blocks: range,
    target: str | None,
    scored: Sample | None,
    noting: bool,
) -> CodingTotals:
    coder, size = PreparedCoder(model.atoms, settled), block_rows(rows.shape[1])
    codes, each_block, numbers = [], [], list[int]()
    for block in blocks:
        start, stop = block * size, min((block + 1) * size, rows.shape[0])
        raw = rows.read(start, stop)
        norms = [NormHistogram.of(model, raw, start)] if noting else []
        held = scored.within(start, stop, held=True) if scored else np.arange(0)
        numbers += (start + held).tolist()
        if target is None:
            raw, held = raw[held], np.arange(len(held))
        prepared = model.preprocessing.apply(raw)
        codes.append(coder.code(prepared, rows.has_missing))
        each_block.append(
            dataclasses.replace(_totals(model, coder, codes[-1], held, raw[held], prepared[held]), norms=norms)
        )
    totals, joined, first = merge_tree(each_block), concatenate_codes(codes), blocks[0] * size
    labels = rows.labels(first, stop) if _has_labels(rows) else None
    if target:
        write_piece(target, number, joined, labels)
    if noting and labels:
        labels = labels if target else [labels[row - first] for row in numbers]
        totals.top_activations.append(TopActivations.of(joined, labels, len(model.atoms)))
    return totals


def _has_labels(rows: Rows) -> TypeGuard[ShardRows]:
    return isinstance(rows, ShardRows) and rows.has_labels


def _totals(
    model: Model, coder: PreparedCoder, codes: CodeBatch, held: np.ndarray, raw: np.ndarray, prepared: np.ndarray
) -> CodingTotals:
    scored = to_csr(take_rows(codes, held), len(model.atoms)).astype(np.float64)
    decoded = model.decode(scored, like=raw)
    raw = np.where(np.isnan(raw), decoded, raw)  # a missing value has no error
    removes_mean = (
        model.preprocessing.contrast is not None and model.preprocessing.contrast.remove_mean
    )  # which is not the atoms' merit
    return CodingTotals(
        n_coded=len(codes.status),
        n_empty=int((np.diff(codes.indptr) == 0).sum()),
        n_unfinished=int((codes.status == CUT_SHORT).sum()),
        uses=np.bincount(codes.indices, minlength=len(model.atoms)),
        n_nonzero=scored.nnz,
        error=float(np.square(raw - decoded).sum()),
        objective=coder.objective(prepared, scored),
        moments=Moments.of(ContrastNormalization(True, None).apply(raw) if removes_mean else raw, diagonal=True),
    )
