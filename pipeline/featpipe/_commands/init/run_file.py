"""``featcore init``: what a source holds, and a run file that suits it."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import InputError, check_choice
from featcore._coding import USUAL_ROUNDS
from featcore._learners import DEFAULT_LEARNER, LEARNERS
from featcore._model import CONVOLUTIONAL
from featpipe._base import abbreviate, shape_text
from featpipe._commands.init.kinds import Kind
from featpipe._commands.init.patch_keys import patch_keys
from featpipe._commands.init.preview import SourcePreview, preview_source, read_values
from featpipe._commands.init.settling import Ask, read_as, settle_kind, taken_as
from featpipe._commands.init.toml_text import Keys, as_toml, key_lines
from featpipe._commands.init.waveforms import learner_keys, signal_keys, waveform_length
from featpipe._config import Patches, ReadSettings
from featpipe._data import (
    ArrayInput,
    Input,
    NestedTable,
    PatchInput,
    RowInput,
    SignalInput,
    Source,
    SourceFile,
    StoredArray,
    StoredTable,
    as_integers,
    side_files,
)

_WIDE_FEATURES, _WIDE_ATOMS = 128, 10_000
"""Sources this wide, with rows for so many atoms, are told of OMP in rounds."""

_SIZES: dict[Kind | None, tuple[int, int, int]] = {"activations": (8, 8_192, 32), "cube": (1, 32, 4)}
"""Atoms for each feature, the most atoms, and the most in a code. A scene is a mix of only a few materials."""

_UNMIXING = "unmixing"
"""No learner of its own, but a dictionary whose atoms are materials and whose codes are their shares."""

_OUTLYING = 5.0
_LEAST_FILES = 5
"""For holding some out."""


def suggest(
    source: str, array: str | None = None, kind: str | None = None, ask: Ask | None = None, method: str | None = None
) -> str:
    """Write a run file, whose first comments say what was found.

    ``kind`` says what the arrays are. Without it, ``ask`` is called if they may be several things. ``method`` is
    the learner: by default a dictionary of patches or rows, or a convolutional one for a recording of sharp waveforms.
    ``"unmixing"`` asks for a dictionary of the materials in some spectra.
    """
    if method is not None:
        check_choice("method", method, (DEFAULT_LEARNER, CONVOLUTIONAL, _UNMIXING))
    entry = _files.absolute(source)
    found = preview_source(entry, array)
    guess = settle_kind(found, kind, ask)
    read_as(found, guess.kind)
    read_values(entry, found)
    patches = patch_keys(found, guess.kind)
    rows = _as_a_run_would(found, patches)
    assert rows.planned_rows is not None
    if method == _UNMIXING and patches and guess.kind != "cube":
        raise InputError("unmixing needs spectra, as rows or as a cube's pixels; if these are, give their --kind")
    length = _waveform_length(found, patches, rows) if method in (None, CONVOLUTIONAL) else None
    if length or method == CONVOLUTIONAL:
        if not patches or guess.kind == "cube" or found.has_nan:
            raise InputError(
                "convolutional atoms need recordings or images without NaN; if these are, give their --kind"
            )
        patches, first = signal_keys(patches, length), found.headers[0]
        if first.kind == "sound" and not first.channel_names and first.shape[-1] > 1:
            patches["color"] = True, "keep the channels apart; without it, they are averaged"
        rows = _as_a_run_would(found, patches, whole=True)
    top = _top(entry, found)
    sections = {"patches": patches, **_reading(found, rows, guess.kind), "units": _units(rows, guess.kind)}
    if isinstance(rows, SignalInput):
        sections |= learner_keys(rows, method is None)
    else:
        sections |= _unmixing() if method == _UNMIXING else _learning(found, rows, guess.kind)
    lines = [*(f"# {line}" for line in (*_findings(entry, found, rows), *taken_as(guess))), "", *key_lines(top)]
    for name, keys in sections.items():
        if keys:
            lines += ["", f"{'# ' * all(key.startswith('#') for key in keys)}[{name}]", *key_lines(keys)]
    return "".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) + "\n" for line in lines)


def _shape_of(header: StoredArray | StoredTable) -> tuple[Any, ...]:
    if isinstance(header, NestedTable):
        return header.records.count or "?", "?", header.width
    stored = getattr(header, "stored", header)
    return stored.shape if isinstance(stored, StoredArray) else (stored.n_rows or "?", stored.width)


def _waveform_length(found: SourcePreview, patches: Keys, rows: Input) -> int | None:
    """Look for waveforms in a measured signal. Sound has peaks too, but no shape that recurs."""
    spec = rows.patch_spec
    if not spec or found.has_nan or len(spec.shape) - (spec.channels > 1) != 1 or spec.shape[0] == 1:
        return None
    if found.headers[0].kind != "array" and not found.headers[0].channel_names:
        return None
    with suppress(InputError):  # such as a gap that the preview did not meet, which patches can take
        whole = _as_a_run_would(found, signal_keys(patches, None), whole=True)
        return waveform_length(whole) if isinstance(whole, SignalInput) else None
    return None


def _as_a_run_would(found: SourcePreview, patches: Keys, whole: bool = False) -> Input:
    """Open the source as a run would, so that whatever a run would refuse is refused here."""
    source = Source([file for file in found.files if file.path not in found.skipped], [])
    reading = ReadSettings(found.options, np.dtype(np.float32))
    if patches:
        keys = {key: value for key, (value, _) in patches.items() if not key.startswith("#")}
        if whole:
            return SignalInput.open(source, reading, Patches(**keys), at_once=True)
        return PatchInput.open(source, reading, Patches(**keys), 0, at_once=True)
    return RowInput.open(source, reading, None, at_once=True)


def _findings(entry: str, found: SourcePreview, rows: Input) -> Iterator[str]:
    formats = Counter(file.reader.name for file in found.files if file.reader)
    shapes = Counter(map(_shape_of, found.headers))
    yield f"Found in {entry}"
    yield f"  files:   {', '.join(f'{count:,} {name}' for name, count in formats.most_common())}"
    counted = [shape_text(shape) + f" ({count:,})" * (len(found.headers) > 1) for shape, count in shapes.most_common()]
    yield f"  shapes:  {abbreviate(counted, 4)}"
    yield f"  types:   {', '.join(sorted({as_integers(header).dtype.name for header in found.headers}))}"
    read = f", in parts of {found.n_read} of the files" if len(found.headers) > found.n_read else ", in a sample"
    yield f"  range:   {found.low:.6g} to {found.high:.6g}{', and NaN' * found.has_nan}{read}"
    if rows.patch_spec and rows.patch_spec.sample_rate:
        yield f"  rate:    {rows.patch_spec.sample_rate:,} Hz"
    if isinstance(rows, ArrayInput) and rows.too_small:
        yield f"  smaller than a patch: {len(rows.too_small):,}, such as {rows.too_small[0]}"
    if others := _unused(found):
        yield f"  passed over: {abbreviate([os.path.basename(file.path) for file in others])}"
    for path, reason in list(found.skipped.items())[:5]:
        yield f"  unreadable: {path} {reason}"
    for choice in found.choices:
        yield f"  check the guess below: {choice.message}"


def _unused(found: SourcePreview) -> list[SourceFile]:
    """List the files that give neither rows, nor a mask or labels."""
    beside = set(side_files([file.path for file in found.files], found.options))
    return [file for file in found.others if file.path not in beside]


def _source(entry: str, found: SourcePreview) -> str | list[str]:
    """Return the run file's ``source``, narrowed if a run would also take files that are not the data."""
    rivals = [file for file in _unused(found) if file.reader]
    if found.family in ("photos", "sound"):
        rivals = [file for file in rivals if file.reader and file.reader.family != "tables"]
    if not rivals:
        return entry
    suffixes, theirs = ({os.path.splitext(file.path)[1] for file in files} for files in (found.files, rivals))
    if not suffixes & theirs and _files.kind_of(entry):
        return [_files.join(entry, "**", f"*{suffix}") for suffix in sorted(suffixes)]
    return [file.path for file in found.files]


def _top(entry: str, found: SourcePreview) -> Keys:
    words = re.findall(r"\w[\w-]*", re.sub(r"\.[^/]*$|[^/]*[*?].*", "", entry))
    keys: Keys = {
        "source": (_source(entry, found), ""),
        "output": (f"runs/{words[-1] if words else 'first'}", "beside this file"),
    }
    if found.options.array:
        keys["array"] = found.options.array, "the one to read in each file"
    if found.skipped:
        keys["skip_unreadable"] = True, "they are listed in metrics.json"
    if found.options.allow_missing_chunks:
        keys["allow_missing_chunks"] = True, "some are absent, and read as the fill value; check that none was lost"
    if found.has_nan:
        keys["mask_nan"] = True, "NaN is a missing value"
    return keys


def _reading(found: SourcePreview, rows: Input, kind: Kind | None) -> dict[str, Keys]:
    options, keys = found.options, Keys()
    comments = {
        "columns": "the features",
        "ignore": "not features",
        "flatten": "each pixel is a row" if kind == "cube" else "each position is a row",
        "transpose": "the bands come first" if kind == "cube" else "each column is a sample",
        "mask": "where it is 0, there is no row",
        "labels": "kept beside each row's code",
        "skip_positions": "the first token, which in most models is unlike all others",
    }
    keys |= {
        key: (value, comment)
        for key, comment in comments.items()
        if (value := getattr(options, key)) or type(value) is int
    }
    if kind == "activations" and not options.mask:
        keys["# mask"] = "attention_mask", "none was found, so any padding is learned from too"
    if not rows.patch_spec:
        norms = np.concatenate([np.empty(0), *found.norms])
        usual = np.median(norms[norms > 0]) if norms.any() else math.inf
        share = float(np.mean(norms > _OUTLYING * usual)) if len(norms) else 0
        comment = f"{share:.2%} of the rows that were read are over {_OUTLYING:g} times the median norm"
        keys["norm_ratio" if 0 < share < 0.05 else "# norm_ratio"] = (
            _OUTLYING,
            f"learn without outlying rows; {comment}",
        )
        if isinstance(found.headers[0], StoredArray) and kind != "rows":
            keys["# transpose"] = True, "if each column is a sample. For one image, add [patches] instead"
    n_files = len({header.path for header in found.headers}) - len(
        rows.too_small if isinstance(rows, ArrayInput) else ()
    )
    files = (
        "files" if n_files >= _LEAST_FILES and (rows.planned_rows and rows.planned_rows.shape[0] >= 100) else "# files"
    )
    why = "hold out whole files, so that neighbouring rows do not flatter the score"
    return {
        "rows": keys,
        "csv": {"header": (True, "the first row holds the columns' names")} if options.header else {},
        "validation": {files: (0.1, why)} if n_files > 1 else {},
    }


def _units(rows: Input, kind: Kind | None) -> Keys:
    """Offer the keys that give pictures their axes, where the files cannot."""
    if kind == "cube":
        return {
            "# band_name": ("wavelength (nm)", "for the axes of pictures"),
            "# bands": ([400, 900], "the first and the last"),
        }
    if kind == "recording" and rows.patch_spec and not rows.patch_spec.sample_rate:
        names = [f"channel {number} (mV)" for number in range(rows.patch_spec.channels)]
        named: Keys = {"# channels": (names, "each one's name and unit")} if len(names) <= 4 else {}
        return {"# sample_rate": (1_000, "in hertz; with it, pictures and positions are in seconds"), **named}
    return {}


def _unmixing() -> dict[str, Keys]:
    """Leave out ``[whitening]``, since centred spectra are no mixtures of real ones."""
    return {
        "learner": {
            "method": (DEFAULT_LEARNER, "each atom is one material's spectrum"),
            "n_components": (3, "materials; set it to the number that you expect"),
            "positive_atoms": (True, "a spectrum is never negative"),
            "init": ("extremes", "start from the purest rows, so as to keep dark and rare materials"),
        },
        "coder": {
            "method": ("lasso", "each code holds one row's shares"),
            "positive": (True, "no share is negative"),
            "sum_to_one": (True, "they add up to 1; leave this out if light and shade vary"),
        },
    }


def _learning(found: SourcePreview, rows: Input, kind: Kind | None) -> dict[str, Keys]:
    assert rows.planned_rows is not None
    count, width = rows.planned_rows.shape
    if any(isinstance(header, StoredTable) for header in found.headers):
        count = sum(
            header.estimated_rows if isinstance(header, StoredTable) else header.shape[0] for header in found.headers
        )
    if count < 2:
        raise InputError("there is nothing to learn from: the source gives a single row")
    per_feature, most_atoms, most_nonzeros = _SIZES.get(kind, (4, 1_024, 16))
    n_atoms = max(min(per_feature * width, most_atoms, count // 20), 2)
    others = ", ".join(as_toml(name) for name in LEARNERS.names() if name not in (DEFAULT_LEARNER, CONVOLUTIONAL))
    whitening: Keys = {"method": ("scale", 'centre, and divide by one number; "zca" whitens')}
    if rows.patch_spec:
        whitening = {"# method": ("zca", "even out coarse and fine detail")}
    is_scene = kind in ("cube", "columns")
    unmixing: Keys = {"# init": ("extremes", f"to find materials and their shares, run init with --method {_UNMIXING}")}
    rounds: Keys = {"# rounds": (USUAL_ROUNDS, f"from {_WIDE_ATOMS:,} atoms or so: needs no Gram matrix")}
    return {
        "whitening": whitening,
        "learner": {
            "method": (DEFAULT_LEARNER, f"or {others}"),
            "n_components": (n_atoms, "atoms"),
            "max_epochs": (min(max(500_000 // count, 1), 20), "passes over the rows"),
            **(unmixing if is_scene else {}),
        },
        "coder": {
            "method": ("omp", 'or "lasso", which takes alpha'),
            "n_nonzero": (max(min(width // 8, n_atoms // 2, most_nonzeros), 1), "atoms in each row's code"),
            **(rounds if width >= _WIDE_FEATURES and count >= 20 * _WIDE_ATOMS and not found.has_nan else {}),
        },
    }
