"""The stage ``gate``: decide whether the new model may take the current one's place."""

from typing import Any

from featcore._convolution import ConvolutionalModel, TileRows
from featcore._model import Model
from featpipe._cluster import StageContext
from featpipe._data import Dataset
from featpipe._run.planning import RunPlan
from featpipe._run.stages.coding import Coded
from featpipe._run.stages.comparing import Comparison
from featpipe._run.stages.splitting import Split
from featpipe._versions import GateVerdict, both_unseen, judge

_NO_CODES = "all of its codes are zero"


def apply_gate(
    context: StageContext,
    plan: RunPlan,
    dataset: Dataset,
    split: Split,
    model: Model | ConvolutionalModel,
    coded: Coded,
    comparison: Comparison,
) -> GateVerdict:
    """Score both models on the rows that were set aside, and apply the limits of ``[gate]``."""
    gate, rows = plan.settings.gate, split.for_gate
    assert gate and rows
    tiling = dataset.rows.tiling if isinstance(dataset.rows, TileRows) else None
    verdict = judge(context, gate, model, plan.previous, rows, unseen_rows(plan, split), dataset.columns, tiling)
    return verdict.with_reasons([_NO_CODES] * (not coded.totals.uses.any()) + comparison.reasons)


def refuse_empty_codes(coded: Coded) -> GateVerdict | None:
    """Fail a model whose codes are all zero. That needs no ``[gate]``."""
    if coded.totals.uses.any():
        return None
    scores = {name: coded.scores[name] for name in ("squared_error", "mean_nonzeros")}
    return GateVerdict(False, [_NO_CODES], coded.scores["rows"], True, scores, None)


def unseen_rows(plan: RunPlan, split: Split) -> dict[str, Any]:
    """Say which rows neither this model nor the one that it comes from has trained on."""
    validation, given = plan.digests.fingerprints[1], plan.kept or plan.start
    mine = {"validation": validation} if validation else split.unseen
    return both_unseen(mine, given.version.unseen) if given else mine
