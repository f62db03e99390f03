"""What each atom responds to, as data."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from distributed import Client

from featcore._base import InputError, check_count
from featpipe._cluster import cluster
from featpipe._commands.explore.coded_model import CodedModel
from featpipe._commands.explore.survey import AtomSurvey, SurveyPlan
from featpipe._versions import ModelOrPath

if TYPE_CHECKING:
    import pyarrow as pa

N_STRONGEST, N_TYPICAL = 12, 6


def atom_stats(
    run: ModelOrPath,
    client: Client | None = None,
    *,
    codes: str | os.PathLike[str] | None = None,
    n_top: int = N_STRONGEST,
    n_typical: int = N_TYPICAL,
    tokenizer: Any = None,
    labels: str | int | None = None,
    context: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> "pa.Table":
    """Compute usage statistics and examples for every atom, in one pass over a run's stored codes.

    Parameters
    ----------
    run
        A run's output folder, its run file or a version's folder. If ``codes`` is given, it may be any model.
    codes
        A store that `encode` wrote with that model, to use instead of the run's own codes.
    n_top, n_typical
        The numbers of strongest examples and of randomly drawn examples to list per atom.
    tokenizer
        Decodes labels that are token ids into text. It is an object with a ``decode`` method, the path of a
        ``tokenizer.json`` or of its folder, or a model's name on the Hugging Face Hub.
    labels
        The name or the index of the label column to use, if there are several.
    context
        The number of neighbouring labels to show on each side of an example. The default is 8 for sequences or with a
        tokenizer, and otherwise 0.
    client, workers, scheduler
        Where the work runs. See `run`.

    Returns
    -------
    A ``pyarrow.Table`` with one row per ``atom``. ``count`` and ``density`` are the number and the fraction of the
    samples that use it. ``negative_share`` is the fraction of its coefficients that are negative, and ``mean`` and
    ``max`` describe their absolute values. ``histogram`` and ``histogram_edges`` give their distribution. ``nearest``
    and ``cosines`` give the most similar atoms, and ``shifted_copy`` an atom that is a shifted copy of this one.
    ``top`` and ``typical`` list the strongest and the random examples, in the format of `top_examples`.
    """
    import pyarrow as pa

    plan = SurveyPlan.of(coded := CodedModel.open(run, codes), None, n_top, n_typical, context, labels, tokenizer)
    with cluster(client, workers, scheduler) as ready, coded.unchanged_meanwhile():
        survey = AtomSurvey.made(plan, ready)
        nearest, cosines = survey.neighbours(ready)
    tally, atoms, partners = survey.tally, range(len(nearest)), np.full(len(nearest), -1)
    if shifted := survey.shifted():
        partners[: len(shifted.partners)] = shifted.partners
    fields = {"row": pa.int64(), "value": pa.float64(), "file": pa.string(), "position": pa.list_(pa.int64())}
    fields |= {"seconds": pa.float64(), "before": pa.string(), "label": pa.string(), "after": pa.string()}
    examples = pa.list_(pa.struct(fields))
    return pa.table(
        {
            "atom": atoms,
            "count": tally.counts,
            "density": survey.densities,
            "negative_share": tally.negative_shares,
            "mean": tally.mean_sizes,
            "max": tally.strongest.keys[:, 0],
            "histogram": list(tally.histograms.counts),
            "histogram_edges": list(tally.histograms.edges()),
            "nearest": list(nearest),
            "cosines": list(cosines),
            "shifted_copy": pa.array(partners, mask=partners < 0),
            "top": pa.array((survey.records(tally.strongest, atom) for atom in atoms), examples),
            "typical": pa.array((survey.records(tally.typical, atom) for atom in atoms), examples),
        }
    )


def top_examples(
    run: ModelOrPath,
    atom: int,
    count: int = N_STRONGEST,
    client: Client | None = None,
    *,
    codes: str | os.PathLike[str] | None = None,
    tokenizer: Any = None,
    labels: str | int | None = None,
    context: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    """List the samples that activate an atom most strongly, by absolute coefficient, the largest first.

    ``atom`` is the atom's index, and ``count`` is the number of examples. The other arguments are as for `atom_stats`.

    Returns
    -------
    A list with a dict for each example: its ``row`` in the codes, its coefficient's ``value``, its ``file`` and
    ``position`` as `read_origins` gives them, its time in ``seconds``, and its ``label`` with the text ``before`` and
    ``after`` it. Unknown values are None.
    """
    survey = survey_atom(run, atom, count, client, codes, tokenizer, labels, context, workers, scheduler)
    return survey.records(survey.tally.strongest, 0)


def survey_atom(
    run: ModelOrPath,
    atom: int,
    count: int,
    client: Client | None,
    codes: str | os.PathLike[str] | None,
    tokenizer: Any,
    labels: str | int | None,
    context: int | None,
    workers: int | None,
    scheduler: str | None,
) -> AtomSurvey:
    """Survey a single atom, which is the survey's atom 0."""
    check_count("atom", atom, least=0)
    if atom >= (n_atoms := (coded := CodedModel.open(run, codes)).codes.shape[1]):
        raise InputError(f"there is no atom {atom}; the model's are 0 to {n_atoms - 1}")
    plan = SurveyPlan.of(coded, np.array([atom]), count, 0, context, labels, tokenizer)
    with cluster(client, workers, scheduler) as ready, coded.unchanged_meanwhile():
        return AtomSurvey.made(plan, ready)
