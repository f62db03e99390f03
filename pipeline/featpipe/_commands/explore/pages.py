"""The explorer's folder: a page, its script, and the data as further scripts, which a page on a disk may load."""

import json
import os
import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np
from distributed import Client

from featcore import _files
from featcore._base import Hint, InputError
from featpipe._base import abbreviate, as_text
from featpipe._cluster import cluster, shown_stage
from featpipe._commands.explore.coded_model import CodedModel
from featpipe._commands.explore.drawings import Drawing, atom_drawing
from featpipe._commands.explore.statistics import N_STRONGEST, N_TYPICAL
from featpipe._commands.explore.surroundings import draw_examples
from featpipe._commands.explore.survey import AtomSurvey, SurveyPlan, examples_of
from featpipe._commands.explore.tally import BINS, ChosenRows
from featpipe._report import ShiftedCopies, common_folder, model_text, shift_text, shown_atoms, slices_text
from featpipe._storage import LITTER, check_place, move_store, scratch_beside
from featpipe._versions import ModelOrPath

_STATIC, _MARKER = ("index.html", "explorer.css", "explorer.js", "charts.js"), "featcore-explorer.js"

_SHARD = re.compile(r"(pictures|atoms)-[0-9]+\.js")

_SHARD_ATOMS = 64

_ORTHOGONAL = 0.005
"""If no cosine comes to this, as among PCA's atoms, none is nearer than another."""

_TABLE_LABEL = 48
"""The letters of a label in the table, and so in its search."""


def explore(
    run: ModelOrPath,
    output: str | os.PathLike[str] | None = None,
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
) -> str:
    """Write a static HTML site for browsing the atoms and their examples. It needs no server.

    Parameters
    ----------
    output
        A new local folder, or that of an earlier explorer. For a run with a local output folder, the default is
        ``explorer`` in that folder.
    run, codes, n_top, n_typical, tokenizer, labels, context
        As for `atom_stats`.
    client, workers, scheduler
        Where the work runs. See `run`.

    Returns
    -------
    The path of the site's ``index.html``.
    """
    coded = CodedModel.open(run, codes)
    _check_folder(folder := _folder_for(coded, output))
    plan = SurveyPlan.of(coded, None, n_top, n_typical, context, labels, tokenizer)
    with scratch_beside(folder) as scratch:
        with cluster(client, workers, scheduler) as ready, coded.unchanged_meanwhile():
            survey = AtomSurvey.made(plan, ready)
            with shown_stage(ready, "pictures") as stage:
                drawings = draw_examples(stage, survey)
            neighbours = survey.neighbours(ready)
        os.mkdir(draft := os.path.join(scratch, "explorer"))
        for name, content in _ExplorerData(survey, drawings, *neighbours, survey.shifted()).files():
            _files.write_bytes(os.path.join(draft, name), content)
        _check_folder(folder)
        move_store(draft, folder)
    return os.path.join(folder, "index.html")


def _folder_for(coded: CodedModel, output: str | os.PathLike[str] | None) -> str:
    trained = coded.trained
    if (
        output is None
        and trained.metrics
        and trained.folder == trained.output
        and not _files.is_url(trained.folder or "")
    ):
        return _files.real(_files.join(trained.folder or "", "explorer"))
    folder = _files.absolute(f"{os.path.splitext(trained.name)[0]}-explorer" if output is None else output)
    if _files.is_url(folder):
        raise InputError(
            f"the explorer opens from a disk, so its folder cannot be {folder}; name one here, and copy it"
        )
    return _files.real(folder)


def _check_folder(folder: str) -> None:
    check_place(folder)
    names = set(_files.children(folder)) if _files.kind_of(folder) else set()
    ours = {*_STATIC, _MARKER, *filter(_SHARD.fullmatch, names)} if _MARKER in names else set()
    if others := sorted(names - ours - LITTER):
        hint = Hint("output", "name a new folder")
        raise InputError(f"{folder} holds files that are no explorer's ({abbreviate(others)})", path=folder, hint=hint)


class _ExplorerData:
    def __init__(
        self,
        survey: AtomSurvey,
        drawings: dict[int, Drawing],
        nearest: np.ndarray,
        cosines: np.ndarray,
        shifted: ShiftedCopies | None,
    ) -> None:
        if np.abs(cosines).max(initial=0) < _ORTHOGONAL:
            nearest, cosines = nearest[:, :0], cosines[:, :0]
        self._survey, self._drawings, self._shifted = survey, drawings, shifted
        self._nearest, self._cosines, self._edges = nearest, cosines.round(3), survey.tally.histograms.edges()
        self._folder = common_folder([row.file for row in survey.rows.values()] or [""])

    def files(self) -> Iterator[tuple[str, bytes]]:
        for name in _STATIC:
            yield name, (files(__package__) / "static" / name).read_bytes()
        yield _MARKER, _script("table", self._table())
        model = self._survey.coded.trained.model
        for number, start in enumerate(range(0, len(model.atoms), _SHARD_ATOMS)):
            atoms = range(start, min(start + _SHARD_ATOMS, len(model.atoms)))
            pictures = [atom_drawing(self._survey.form, atom) for atom in shown_atoms(model, list(atoms))]
            for name, data in ((f"pictures-{number}", pictures), (f"atoms-{number}", list(map(self._atom, atoms)))):
                yield f"{name}.js", _script(name, data)

    def _table(self) -> dict[str, Any]:
        """Gather all that the first page needs, a column at a time."""
        survey, tally, form = self._survey, self._survey.tally, self._survey.form
        trained, atoms = survey.coded.trained, range(len(self._nearest))
        has_neighbours = self._nearest.shape[1] > 0
        version = f"Version {trained.metrics['version']}: " if "version" in trained.metrics else ""
        is_even = len(form.x) < 3 or np.allclose(np.diff(form.x, 2), 0, atol=1e-9 * np.abs(form.x).max())
        return {
            "title": as_text(trained.name),
            "about": version + model_text(trained.whole),
            "rows": survey.coded.codes.shape[0],
            "shardAtoms": _SHARD_ATOMS,
            "kind": form.kind,
            "x": (form.x[[0, -1]] if is_even and len(form.x) else form.x).tolist(),
            "xName": form.x_name,
            "timeName": "time (s)" if form.sample_rate else "sample",
            "traceNames": form.trace_names,
            "slices": slices_text(form.area),
            "columns": form.columns or None,
            "labelName": survey.label_name,
            "count": tally.counts.tolist(),
            "max": _rounded(tally.strongest.keys[:, 0]),
            "mean": _rounded(tally.mean_sizes),
            "negative": tally.negative_shares.round(3).tolist() if survey.is_signed else None,
            "nearest": self._nearest[:, 0].tolist() if has_neighbours else None,
            "cosine": (np.abs(self._cosines) if survey.is_signed else self._cosines)[:, 0].tolist()
            if has_neighbours
            else None,
            "labels": [self._labels(atom) for atom in atoms] if survey.snippets else None,
        }

    def _labels(self, atom: int) -> list[str | int]:
        """List each label of an atom's examples, followed by how many of its strongest have it."""
        survey, tally = self._survey, self._survey.tally
        counts = dict(survey.label_counts(tally.strongest, atom))
        counts |= {label: 0 for label, _ in survey.label_counts(tally.typical, atom) if label not in counts}
        return [
            each
            for label, n in counts.items()
            for each in (label[:_TABLE_LABEL] + "…" * (len(label) > _TABLE_LABEL), n)
        ]

    def _atom(self, atom: int) -> dict[str, Any]:
        tally, shifted = self._survey.tally, self._shifted
        used = np.flatnonzero(counts := tally.histograms.counts[atom])
        first, stop = (min(used[0], BINS // 2), max(used[-1] + 1, BINS // 2)) if len(used) else (0, 0)
        found: dict[str, Any] = {
            "histogram": {"counts": counts[first:stop].tolist(), "x": self._edges[atom, [first, stop]].tolist()},
            "nearest": list(zip(self._nearest[atom].tolist(), self._cosines[atom].tolist(), strict=True)),
            "strongest": self._examples(tally.strongest, atom),
            "typical": self._examples(tally.typical, atom),
        }
        if shifted and atom < len(shifted.partners) and shifted.partners[atom] >= 0:
            found["shifted"] = (
                int(shifted.partners[atom]),
                shift_text(shifted.shifts[atom], self._survey.form.sample_rate),
            )
        return found

    def _examples(self, chosen: ChosenRows, atom: int) -> list[list[Any]]:
        """List each example's coefficient, file, position, text and drawing."""
        survey = self._survey
        return [
            [
                float(f"{value:.4g}"),
                as_text(survey.rows[row].file.removeprefix(self._folder)),
                survey.position_text(row),
                survey.snippets.get(row),
                self._drawings.get(row),
            ]
            for row, value in examples_of(chosen, atom)
        ]


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def _script(name: str, data: Any) -> bytes:
    return f"featcoreLoaded({json.dumps(name)},{json.dumps(data, separators=(',', ':'), allow_nan=False)});\n".encode()
