"""``featcore init``: what a source holds, and a run file that suits it."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import InputError
from featcore._coding import USUAL_ROUNDS
from featcore._learners import DEFAULT_LEARNER, LEARNERS
from featpipe._base import abbreviate, shape_text
from featpipe._commands.init.preview import SourcePreview, preview_source
from featpipe._config import Patches, ReadSettings
from featpipe._data import (
    CHANNEL_NAMES,
    PLANES,
    Input,
    PatchInput,
    RowInput,
    Source,
    StoredArray,
    StoredTable,
    as_integers,
    has_slices_as_channels,
    layouts_of,
)

Keys = dict[str, tuple[Any, str]]
"""A section: each key's value and its comment. A key that begins with ``#`` is only shown."""

_WIDE_FEATURES, _WIDE_ATOMS = 128, 10_000
"""Sources this wide, with rows for so many atoms, are told of OMP in rounds."""

_OUTLYING = 5.0
_LEAST_FILES = 5
"""For holding some out."""


def suggest(source: str, array: str | None = None) -> str:
    """Write a run file, whose first comments say what was found."""
    entry = _files.absolute(source)
    found = preview_source(entry, array)
    patches = _patches(found)
    rows = _as_a_run_would(found, patches)
    assert rows.planned_rows is not None
    top = _top(entry, found)
    sections = {"patches": patches, **_reading(found, rows), **_learning(found, rows)}
    lines = [*(f"# {line}" for line in _findings(entry, found, rows)), "", *_lines(top)]
    for name, keys in sections.items():
        if keys:
            lines += ["", f"{'# ' * all(key.startswith('#') for key in keys)}[{name}]", *_lines(keys)]
    return "".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) + "\n" for line in lines)


def _as_a_run_would(found: SourcePreview, patches: Keys) -> Input:
    """Open the source as a run would, so that whatever a run would refuse is refused here."""
    source = Source([file for file in found.files if file.path not in found.skipped], [])
    reading = ReadSettings(found.options, np.dtype(np.float32))
    if patches:
        keys = {key: value for key, (value, _) in patches.items() if not key.startswith("#")}
        return PatchInput.open(source, reading, Patches(**keys), 0, at_once=True)
    return RowInput.open(source, reading, None, at_once=True)


def _findings(entry: str, found: SourcePreview, rows: Input) -> Iterator[str]:
    formats = Counter(file.reader.name for file in found.files if file.reader)
    shapes = Counter(h.shape if isinstance(h, StoredArray) else (h.n_rows or "?", h.width) for h in found.headers)
    yield f"Found in {entry}"
    yield f"  files:   {', '.join(f'{count:,} {name}' for name, count in formats.most_common())}"
    counted = [shape_text(shape) + f" ({count:,})" * (len(found.headers) > 1) for shape, count in shapes.most_common()]
    yield f"  shapes:  {abbreviate(counted, 4)}"
    yield f"  types:   {', '.join(sorted({as_integers(header).dtype.name for header in found.headers}))}"
    read = f", in parts of {found.n_read} of the files" if len(found.headers) > found.n_read else ", where it was read"
    yield f"  range:   {found.low:.6g} to {found.high:.6g}{', and NaN' * found.has_nan}{read}"
    if rows.patch_spec and rows.patch_spec.sample_rate:
        yield f"  rate:    {rows.patch_spec.sample_rate:,} Hz"
    if isinstance(rows, PatchInput) and rows.too_small:
        yield f"  smaller than a patch: {len(rows.too_small):,}, such as {rows.too_small[0]}"
    if found.others:
        yield f"  passed over: {abbreviate([os.path.basename(file.path) for file in found.others])}"
    for path, reason in list(found.skipped.items())[:5]:
        yield f"  unreadable: {path} {reason}"
    for choice in found.choices:
        yield f"  check the guess below: {choice}"


def _source(entry: str, found: SourcePreview) -> str | list[str]:
    """Return the run file's ``source``, narrowed if a run would also take files that are not the data."""
    rivals = [file for file in found.others if file.reader]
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


def _are_rows(headers: list[Any]) -> bool:
    if any(isinstance(header, StoredTable) for header in headers):
        return True
    first: StoredArray = headers[0]
    if first.kind != "array" or set(first.axes) in PLANES or any(len(stored.shape) > 2 for stored in headers):
        return False
    if all(stored.shape[:-1] in ((), (1,)) for stored in headers):  # one embedding in each file, or signals
        return len(headers) >= 20 and len({stored.shape for stored in headers}) == 1 and first.shape[-1] <= 16_384
    widths = Counter(stored.shape[-1] for stored in headers)
    return 1 not in widths and (len(widths) == 1 or max(widths.values()) > len(headers) / 2)  # a run names the odd one


def _size(headers: list[StoredArray]) -> Keys:
    """Choose a patch size for the commonest sort of file."""
    usual = Counter(stored.axes or len(stored.shape) for stored in headers).most_common(1)[0][0]
    model = max(
        (each for each in headers if usual in (each.axes, len(each.shape))), key=lambda each: math.prod(each.shape)
    )
    shape, keys = model.shape, Keys()
    named = [axis for axis, name in enumerate(model.axes) if name in CHANNEL_NAMES][-1:]
    if has_slices_as_channels(model):
        named = []
    elif not named and model.kind == "array" and sum(n > 1 for n in shape) > 1:
        named = [axis for axis in (len(shape) - 1, len(shape) - 3) if axis >= 0 and 1 < shape[axis] <= 4][:1]
        if named:
            keys["channel_axis"] = named[0] - len(shape), "a guess, since that axis is so short"
    extent = [n for axis, n in enumerate(shape) if axis not in named]
    long = [axis for axis, n in enumerate(extent) if n > 1]
    if len(long) < 2 and model.kind != "photo":
        length = min(128 if model.kind == "sound" else 64, max(max(extent, default=1) // 4, 1))
        return {"size": ([length], "samples in a window"), **keys}
    is_batch = bool(keys) or (not model.axes and extent[0] > 4 * max(extent[1:], default=0))  # of unrelated pictures
    is_volume = len(long) > 2 and not is_batch and min(extent[axis] for axis in long[-3:]) >= 8
    spanned = long[-3 if is_volume else -2 :]
    size = [min(8, extent[axis]) if axis in spanned else 1 for axis in range(len(extent))]
    size = size[-2:] if model.kind == "photo" and not is_volume else size
    comment = "one length for each axis" + "; a first of 1 cuts flat patches from each slice" * (len(size) > 2)
    return {"size": (size[0], "a side") if size == [size[0]] * 2 else (size, comment), **keys}


def _patches(found: SourcePreview) -> Keys:
    """Choose the keys of ``[patches]``; none for a source of rows."""
    if _are_rows(found.headers):
        return {}
    keys, kind = _size(found.headers), found.headers[0].kind
    layouts = layouts_of(found.headers, Patches(**{key: value for key, (value, _) in keys.items()}))
    total = sum(layout.n_positions for layout in layouts)
    count = min(total, 1_000_000, max(2**27 // math.prod(layouts[0].shape), 10_000))
    keys["count" if count < total else "# count"] = count, f"drawn at random, of {total:,}; or a grid, with stride = 4"
    if kind == "photo" and any(stored.axes[-1] == "c" and stored.shape[-1] == 3 for stored in found.headers):
        keys["# color"] = True, "keep red, green and blue; without it, patches are grey"
    if kind != "sound" and math.prod(layouts[0].area) > 1:
        keys["remove_mean"] = True, "each patch's own"
    keys["# normalize_contrast"] = True, "bring faint and strong patches to one level"
    return keys


def _reading(found: SourcePreview, rows: Input) -> dict[str, Keys]:
    options, keys = found.options, Keys()
    comments = {"columns": "the features", "ignore": "not features", "labels": "kept beside each row's code"}
    keys |= {key: (value, comment) for key, comment in comments.items() if (value := getattr(options, key)) is not None}
    if not rows.patch_spec:
        norms = np.concatenate([np.empty(0), *found.norms])
        usual = np.median(norms[norms > 0]) if norms.any() else math.inf
        share = float(np.mean(norms > _OUTLYING * usual)) if len(norms) else 0
        comment = f"{share:.2%} of the rows that were read are over {_OUTLYING:g} times the median norm"
        keys["norm_ratio" if 0 < share < 0.05 else "# norm_ratio"] = (
            _OUTLYING,
            f"learn without outlying rows; {comment}",
        )
        if isinstance(found.headers[0], StoredArray):
            keys["# transpose"] = True, "if each column is a sample. For one image, add [patches] instead"
    n_files = len({header.path for header in found.headers}) - len(
        rows.too_small if isinstance(rows, PatchInput) else ()
    )
    files = (
        "files" if n_files >= _LEAST_FILES and (rows.planned_rows and rows.planned_rows.shape[0] >= 100) else "# files"
    )
    return {
        "rows": keys,
        "csv": {"header": (True, "the first row holds the columns' names")} if options.header else {},
        "validation": {files: (0.1, "hold out whole files, so that neighbouring rows do not flatter the score")},
    }


def _learning(found: SourcePreview, rows: Input) -> dict[str, Keys]:
    assert rows.planned_rows is not None
    count, width = rows.planned_rows.shape
    if any(isinstance(header, StoredTable) for header in found.headers):
        count = sum(
            header.estimated_rows if isinstance(header, StoredTable) else header.shape[0] for header in found.headers
        )
    if count < 2:
        raise InputError("there is nothing to learn from: the source gives a single row")
    n_atoms = max(min(4 * width, 1_024, count // 20), 2)
    others = ", ".join(_toml(name) for name in LEARNERS.names() if name != DEFAULT_LEARNER)
    whitening: Keys = {"method": ("scale", 'centre, and divide by one number; "zca" whitens')}
    if rows.patch_spec or found.has_nan:
        whitening = {} if found.has_nan else {"# method": ("zca", "even out coarse and fine detail")}
    rounds: Keys = {"# rounds": (USUAL_ROUNDS, f"from {_WIDE_ATOMS:,} atoms or so: faster, and with no Gram matrix")}
    return {
        "whitening": whitening,
        "learner": {
            "method": (DEFAULT_LEARNER, f"or {others}"),
            "n_components": (n_atoms, "atoms"),
            "max_epochs": (min(max(500_000 // count, 1), 20), "passes over the rows"),
        },
        "coder": {
            "method": ("omp", 'or "lasso", which takes alpha'),
            "n_nonzero": (max(min(width // 8, n_atoms // 2, 16), 1), "atoms in each row's code"),
            **(rounds if width >= _WIDE_FEATURES and count >= 20 * _WIDE_ATOMS and not found.has_nan else {}),
        },
    }


def _lines(keys: Keys) -> Iterator[str]:
    for key, (value, comment) in keys.items():
        line = f"{key} = {f'{value:_}' if type(value) is int and value > 9_999 else _toml(value)}"
        yield f"{line:<28}  # {comment}" if comment else line


def _toml(value: Any) -> str:
    """Write a value as TOML. JSON's strings, numbers, flags and lists are TOML's too."""
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False))
