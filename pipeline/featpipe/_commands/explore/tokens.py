"""A label among its neighbours, as text."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from featcore._base import InputError
from featpipe._commands.explore.examples import RowInContext

Decode = Callable[[list[int]], str]


class Snippet(NamedTuple):
    before: str
    label: str
    after: str


def decoder_of(tokenizer: Any) -> Decode | None:
    """Take an object with ``decode``, a ``tokenizer.json``, its folder, or a model's name on the Hugging Face Hub."""
    if tokenizer is None:
        return None
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _loaded(os.path.expanduser(tokenizer))
    if type(tokenizer).__module__.partition(".")[0] == "tokenizers":  # whose default drops special tokens
        return partial(
            (tokenizer if hasattr(tokenizer, "decode") else tokenizer.compile()).decode, skip_special_tokens=False
        )
    if not callable(getattr(tokenizer, "decode", None)):
        raise InputError(f"tokenizer must have a method decode(ids), or name a tokenizer, not {tokenizer!r:.80}")
    return tokenizer.decode


def _loaded(name: str) -> Any:
    try:
        from tokenizers import Tokenizer
    except ModuleNotFoundError:
        raise InputError("a tokenizer needs tokenizers, of the tokens extra: pip install '.[tokens]'") from None
    path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
    is_file = os.path.exists(name) or name.endswith(".json") or name.startswith(("/", "."))
    try:
        return Tokenizer.from_file(path) if is_file else Tokenizer.from_pretrained(name)
    except Exception as error:  # it raises no type of its own
        where = path if is_file else f"{name}, which is no file here, from the Hugging Face Hub"
        raise InputError(f"cannot load the tokenizer {where}: {str(error).strip().splitlines()[0]}") from None


def snippets(rows: dict[int, RowInContext], decode: Decode | None) -> dict[int, Snippet]:
    """Word the rows that have a label. An ellipsis stands for a start that the run left out."""
    labelled = {row: each for row, each in rows.items() if each.label is not None}
    return {
        row: each._replace(before="…" * rows[row].lacks_start + each.before)
        for row, each in _worded(labelled, decode).items()
    }


def _worded(labelled: dict[int, RowInContext], decode: Decode | None) -> dict[int, Snippet]:
    if decode:
        return {row: _decoded(decode, each) for row, each in labelled.items()}
    seen = (label or "" for each in labelled.values() for label in (*each.before, each.label, *each.after))
    gap = "" if _bring_their_spaces(seen) else " "
    return {
        row: Snippet(
            "".join(f"{label}{gap}" for label in each.before),
            each.label or "",
            "".join(f"{gap}{label}" for label in each.after),
        )
        for row, each in labelled.items()
    }


def _bring_their_spaces(labels: Iterable[str]) -> bool:
    return any(label.startswith(" ") and label.strip() for label in labels)


def _decoded(decode: Decode, row: RowInContext) -> Snippet:
    """Decode all the tokens together, since spaces and split characters depend on the neighbours."""
    ids, at = _as_ids([*row.before, row.label or "", *row.after]), len(row.before)
    whole = decode(ids)
    start, stop = (_shared_length(whole, decode(ids[:count])) if count else 0 for count in (at, at + 1))
    stop = max(stop, start + 1)  # a token that holds only a part of a character stands for all of it
    if not whole[start:stop] or not decode(ids[at : at + 1]):
        return Snippet(whole[:start], f"[{row.label}]", whole[start:])  # the tokenizer has no text for it
    return Snippet(whole[:start], whole[start:stop], whole[stop:])


def _as_ids(labels: Sequence[str]) -> list[int]:
    if odd := [label for label in labels if not label.isdecimal() or len(label) > 9]:
        raise InputError(f"a tokenizer needs token ids, and one label is {odd[0]!r}")
    return list(map(int, labels))


def _shared_length(whole: str, start: str) -> int:
    if whole.startswith(start):
        return len(start)
    return next((at for at, pair in enumerate(zip(whole, start, strict=False)) if pair[0] != pair[1]), len(whole))
