"""Comparing the atoms of two stored models, with a page if one is wanted."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import InputError
from featcore._model import SAME_ATOM, AtomMatching
from featcore._model import compare as match
from featpipe._cluster import cluster
from featpipe._commands.explore import AtomSurvey, CodedModel, SurveyPlan
from featpipe._report import ComparedModel, Labeller, render_comparison_page
from featpipe._storage import check_new_file
from featpipe._versions import ModelOrPath, TrainedModel

_EXAMPLES = 12


def compare(
    first: ModelOrPath,
    second: ModelOrPath,
    output: str | os.PathLike[str] | None = None,
    *,
    threshold: float = SAME_ATOM,
    tokenizer: Any = None,
    replace: bool = False,
) -> AtomMatching:
    """Match the atoms of two runs, versions or models with `featcore.compare`, and optionally write a report.

    Parameters
    ----------
    first, second
        The two models, each given as for `encode`.
    output
        An ``.html`` file to write the report to. If a run's codes have labels, each atom shown is named by the labels
        of its strongest examples.
    threshold
        As for `featcore.compare`.
    tokenizer
        As for `atom_stats`. It needs an ``output``.
    replace
        Overwrite ``output`` if it exists. Otherwise it must be new.

    Returns
    -------
    The result of `featcore.compare`.
    """
    if output is not None:
        if not (target := _files.absolute(output)).lower().endswith((".html", ".htm")):
            raise InputError(f"{target} must end in .html")
        check_new_file(target, replace)
    elif tokenizer is not None:
        raise InputError("a tokenizer is for the labels on the page, so it needs an output")
    both = [TrainedModel.open(first), TrainedModel.open(second)]
    matching = match(both[0].whole, both[1].whole, threshold=threshold)
    if output is not None:
        compared = [
            ComparedModel(_name(trained), trained.model, _labeller(given, tokenizer))
            for given, trained in zip((first, second), both, strict=True)
        ]
        page = render_comparison_page(compared[0], compared[1], matching)
        _files.make_folder(os.path.dirname(target))
        _files.write_bytes(target, page)
    return matching


def _name(trained: TrainedModel) -> str:
    return trained.name + (f" (version {trained.metrics['version']})" if "version" in trained.metrics else "")


def _labeller(run: ModelOrPath, tokenizer: Any) -> Labeller | None:
    with suppress(InputError):  # the page does without labels
        coded = CodedModel.open(run, None)
        return partial(_labels, coded, tokenizer) if coded.codes.label_names else None
    return None


def _labels(coded: CodedModel, tokenizer: Any, atoms: np.ndarray) -> list[list[tuple[str, int]]]:
    plan = SurveyPlan.of(coded, atoms, _EXAMPLES, 0, None, None, tokenizer)
    with cluster() as workers, coded.unchanged_meanwhile():
        survey = AtomSurvey.made(plan, workers)
    return [survey.label_counts(survey.tally.strongest, at) for at in range(len(atoms))]
