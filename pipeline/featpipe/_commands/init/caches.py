"""Finding the attention mask and the tokens that go with a cache of activations."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from featcore import _files
from featcore._base import InputError
from featpipe._commands.init.preview import SourcePreview, choose_options
from featpipe._data import (
    NestedTable,
    NoSuchArrayError,
    RecordTable,
    SequencesError,
    SourceFile,
    StoredArray,
    headers_of,
    read_headers,
    side_file,
)

_MASKS = ("attention_mask", "attention_masks", "attn_mask", "mask", "masks", "valid")
"""Not ``padding_mask`` or ``special_tokens_mask``, which mark what is to be left out."""

_TOKENS = ("str_tokens", "token_strs", "tokens", "token", "words", "input_ids", "token_ids", "ids")
"""The most readable first, since the report shows the first labels."""


class Companions(NamedTuple):
    mask: str | None
    labels: list[str]
    are_tokens: bool  # whether their names say so

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.mask]), *self.labels]


def companions_in(found: SourcePreview) -> Companions:
    """Sort out what has a value for each position of the source's sequences."""
    names = _beside_array(found, stored) if (stored := found.largest) else _beside_column(found)
    words = {name: name.rpartition("/")[2].lower() for name in names}
    mask = next((name for wanted in _MASKS for name in names if words[name] == wanted), None)
    tokens = [name for wanted in _TOKENS for name in names if words[name] == wanted]
    is_attention = mask is not None and words[mask].startswith("att")  # an image may have a mask too
    rest = [name for name in names if name not in tokens and name != mask and "mask" not in words[name]]
    return Companions(mask, tokens + rest, bool(tokens) or is_attention)


def as_activations(found: SourcePreview) -> None:
    """Read a source as sequences, with their mask and labels, and without their first tokens."""
    beside, stored = companions_in(found), found.largest
    labels = beside.labels[0] if len(beside.labels) == 1 else [*beside.labels] or None
    has_first = stored is None or (len(stored.shape) == 3 and stored.shape[1] > 1)
    keys = {"mask": beside.mask, "labels": labels, "skip_positions": [0] if has_first else None}
    if stored is None:
        keys |= {"columns": None, "ignore": None}  # which were guessed for flat rows
        found.choices = [each for each in found.choices if not each.keys.keys() & {"columns", "ignore", "labels"}]
    elif sum(len(shape) > 2 for shape in _shapes_in(found, stored).values()) == 1:
        found.choices = [each for each in found.choices if "array" not in each.keys]
    found.choices = [each for each in found.choices if not isinstance(each, SequencesError)]
    for name in beside.names if stored and stored.inner_name else ():  # Zarr does not write a chunk of padding
        if any(each.lacks_chunks() for each in headers_of(found.files, replace(found.options, array=name), False)[0]):
            found.options = replace(found.options, allow_missing_chunks=True)
    as_positions(found, **keys)


def as_positions(found: SourcePreview, **keys: object) -> None:
    """Read a source with ``flatten``. Files of fewer axes than the largest only describe it."""
    if stored := found.largest:
        aside = {each.path for each in found.headers if len(each.shape) != len(stored.shape)}
        found.others += [file for file in found.files if file.path in aside]
        found.files = [file for file in found.files if file.path not in aside]
    choose_options(found, replace(found.options, flatten=True, **keys), as_rows=True)  # type: ignore[arg-type]


def _beside_column(found: SourcePreview) -> list[str]:
    """Name the columns of lists, if the records are sequences or may be."""
    table = found.headers[0]
    if isinstance(table, RecordTable) and table.is_tensor:
        options = replace(found.options, flatten=True, ignore=None)
        table = headers_of([_file_of(found, table.path)], options, True)[0][0]
    return list(table.lists) if isinstance(table, NestedTable) else []


def _beside_array(found: SourcePreview, stored: StoredArray) -> list[str]:
    """Name the arrays with a value for each position; and the side files with one for each sequence too."""
    if stored.inner_name:
        return [name for name, shape in _shapes_in(found, stored).items() if shape == stored.shape[:-1]]
    names, reader, (folder, _, own) = [], _file_of(found, stored.path).reader, stored.path.rpartition("/")
    assert reader is not None
    siblings = set() if _files.is_web(folder) else {_files.join(folder, name) for name in _files.children(folder)}
    for name in sorted({_own_words(os.path.basename(path), own) for path in siblings} - {""}):
        if file := side_file(stored.path, name, siblings.__contains__):
            with suppress(InputError):
                shape = read_headers(file, reader, replace(found.options, array=None))[0].shape
                names += [name] * (shape in (stored.shape[:-1], stored.shape[:1]))
    return names


def _own_words(name: str, other: str) -> str:
    """Return a file's name without the numbers, and the words of another's, that it begins or ends with."""
    shared = "|".join([r"\d", *(rf"(?<![^\W\d_]){word}(?![^\W\d_])" for word in re.findall(r"[^\W\d_]+", other))])
    return re.sub(rf"^({shared}|[._-])++|({shared}|[._-])++$", "", os.path.splitext(name)[0])


def _shapes_in(found: SourcePreview, stored: StoredArray) -> dict[str, tuple[int, ...]]:
    """List the arrays in an array's file, as every reader does when it is asked for one that is not there."""
    try:
        headers_of([_file_of(found, stored.path)], replace(found.options, array="no such array"), False)
    except NoSuchArrayError as error:
        return error.shapes
    return {stored.inner_name: stored.shape}


def _file_of(found: SourcePreview, path: str) -> SourceFile:
    return next(file for file in found.files if file.path == path)
