"""The last pass over the rows: code them with the finished model, store the codes, and score them."""

import dataclasses
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from featcore._coding import PreparedCoder, concatenate_codes, limiting_gram, take_rows, to_csr
from featcore._engine import Rows, Sample, all_blocks, block_rows, merge_tree
from featcore._kernels import CUT_SHORT, CodeBatch
from featcore._learners import Moments
from featcore._model import Model, prepared_coder, preprocessed
from featpipe._cluster import StageContext, run_resumable
from featpipe._data import ShardRows
from featpipe._scoring.memory import coding_memory, piece_blocks, scored_rows
from featpipe._scoring.row_statistics import LABEL_LENGTH, NormHistogram, TopActivations
from featpipe._storage import create_codes, piece_arrays, read_back, write_labels, write_piece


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

    def scores(self) -> dict[str, Any]:
        count, spread = self.moments.count, float(self.moments.scatter.sum())
        return {
            "rows": count,
            "squared_error": self.error / count,
            "explained_variance": 1 - self.error / spread if spread else None,
            "objective": self.objective / count,
            "mean_nonzeros": self.n_nonzero / count,
        }


def atom_usage(uses: np.ndarray, n_coded: int) -> dict[str, int]:
    """Return the metrics' counts of atoms and of coded rows."""
    return {"atoms": len(uses), "unused_atoms": int((uses == 0).sum()), "rows_coded": n_coded}


@dataclass(frozen=True)
class PreparedModel:
    """Holds a model and its coder, which all tasks on a worker share. The atoms travel once."""

    model: Model
    coder: PreparedCoder


def code_all(
    context: StageContext,
    model: Model,
    rows: Rows,
    target: str | None,
    scored: Sample | None,
    noting: bool = False,
    name: str = "codes",
) -> CodingTotals:
    """Store each row's code, labels and origin at ``target``, if given, and score the held-out rows of ``scored``.

    With ``noting``, it also notes what the report needs. Its checkpoints go by ``name``.
    """
    size, blocks = block_rows(rows.shape[1]), all_blocks(rows.shape)
    prepared = prepared_coder(model, rows)
    count, n_atoms = piece_blocks(rows.shape[1], len(model.atoms), prepared.max_nonzeros), len(model.atoms)
    with limiting_gram(context.workers.gram_limit):
        need = coding_memory(rows, preprocessed(model, rows), n_atoms, prepared.usual_nonzeros, prepared.coder)
    context.workers.check_memory(need, f"coding {rows.shape[1]:,} features with {n_atoms:,} atoms")
    if target:
        beside = (rows.label_names, rows.origin_width) if isinstance(rows, ShardRows) else ()
        create_codes(target, (rows.shape[0], n_atoms), count * size, rows.dtype, model.id, *beside)
    groups = [blocks[start : start + count] for start in range(0, len(blocks), count)]
    calls = [partial(_code_piece, rows, *piece, target, scored, noting) for piece in enumerate(groups)]
    amounts = [len(group) * size for group in groups]
    reading = partial(read_back, target, piece_arrays(target)) if target else None
    return merge_tree(run_resumable(context, name, calls, amounts, reading, common=[PreparedModel(model, prepared)]))


def _code_piece(
    rows: Rows,
    number: int,
    blocks: range,
    target: str | None,
    scored: Sample | None,
    noting: bool,
    given: PreparedModel,
) -> CodingTotals:
    model, coder, size = given.model, given.coder, block_rows(rows.shape[1])
    spans = [(block * size, min((block + 1) * size, rows.shape[0])) for block in blocks]
    held = [scored.within(*span, held=True) if scored else np.arange(0) for span in spans]
    codes, each_block, has_missing = [], [], preprocessed(model, rows).has_missing
    for (start, stop), some in zip(spans, held, strict=True):
        batch, found = _code_block(model, coder, rows.read(start, stop), start, some, has_missing, target, noting)
        codes.append(batch)
        each_block.append(found)
    totals, joined = merge_tree(each_block), concatenate_codes(codes)
    codes.clear()
    if target:
        origins = rows.origins(spans[0][0], spans[-1][1]) if isinstance(rows, ShardRows) and rows.origin_width else None
        write_piece(target, number, joined, origins)
    if _has_labels(rows) and (target or noting):
        labels: list[str] = []
        for (start, stop), some in zip(spans, held, strict=True):  # a block at a time, since a label may be a document
            whole = rows.labels(start, stop)
            if target:
                for column in range(len(rows.label_names)):
                    each = rows.labels(start, stop, column) if column else whole
                    write_labels(target, number, len(joined.status), start - spans[0][0], each, column)
            labels += [whole[at][:LABEL_LENGTH] for at in (range(len(whole)) if target else some)]
        if noting and labels:
            totals.top_activations.append(TopActivations.of(joined, labels, len(model.atoms)))
    return totals


def _code_block(
    model: Model,
    coder: PreparedCoder,
    raw: np.ndarray,
    start: int,
    held: np.ndarray,
    has_missing: bool,
    target: str | None,
    noting: bool,
) -> tuple[CodeBatch, CodingTotals]:
    """Code a block, or only its ``held`` rows if no codes are stored, and score those rows."""
    norms = [NormHistogram.of(model, raw, start)] if noting else []
    if target is None:
        raw, held = raw[held], np.arange(len(held))
    prepared = model.preprocessing.apply(raw)
    codes, height = coder.code(prepared, has_missing), scored_rows(raw.shape[1], coder.max_nonzeros)
    parts = np.split(held, range(height, len(held), height))
    scores = merge_tree(_scores(model, coder, take_rows(codes, part), raw[part], prepared[part]) for part in parts)
    return codes, dataclasses.replace(
        scores,
        n_coded=len(codes.status),
        n_empty=int((np.diff(codes.indptr) == 0).sum()),
        n_unfinished=int((codes.status == CUT_SHORT).sum()),
        uses=_count_uses(codes, len(model.atoms)),
        norms=norms,
    )


def _count_uses(codes: CodeBatch, n_atoms: int) -> np.ndarray:
    """Count each atom's uses. `np.bincount` widens its input, so dense codes go a part at a time."""
    parts = np.array_split(codes.indices, len(codes.indices) // 2**22 + 1)
    return merge_tree(np.bincount(part, minlength=n_atoms) for part in parts)


def _has_labels(rows: Rows) -> TypeGuard[ShardRows]:
    return isinstance(rows, ShardRows) and bool(rows.label_names)


def _scores(
    model: Model, coder: PreparedCoder, codes: CodeBatch, raw: np.ndarray, prepared: np.ndarray
) -> CodingTotals:
    """Score these rows. The counts over all coded rows are left at zero."""
    scored = to_csr(codes, len(model.atoms)).astype(np.float64)
    decoded = model.decode(scored, like=raw)
    raw = np.where(np.isnan(raw), decoded, raw)  # a missing value has no error
    contrast = model.preprocessing.contrast  # a row's own mean is not the atoms' merit
    return CodingTotals(
        n_coded=0,
        n_empty=0,
        n_unfinished=0,
        uses=np.zeros(0),
        n_nonzero=scored.nnz,
        error=float(np.square(raw - decoded).sum()),
        objective=coder.objective(prepared, scored),
        moments=Moments.of(contrast.without_scaling().apply(raw) if contrast else raw, diagonal=True),
    )
