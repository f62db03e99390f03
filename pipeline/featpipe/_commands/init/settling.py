"""Settling what a source is, by a guess or by asking, and reading it as that."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from featcore._base import DamagedFileError
from featpipe._base import shape_text
from featpipe._commands.init.caches import as_activations, as_positions
from featpipe._commands.init.kinds import KINDS, Guess, Kind, band_axis, check_kind, recognise
from featpipe._commands.init.preview import SourcePreview, choose_options
from featpipe._storage import schema_of_part

Ask = Callable[[str, dict[str, str]], str | None]
"""Gets a question, and what each answer means, the likeliest first. Returns one, or None to leave it a guess."""


def settle_kind(found: SourcePreview, kind: str | None, ask: Ask | None) -> Guess:
    """Say what the source is: as the user says, or as it seems."""
    if kind is None and schema_of_part(found.files[0].path):
        return Guess("rows", "write_rows wrote it")
    if kind is None:
        guess = _recognised(found)
        if not (guess.kind and guess.others and ask and (stored := found.largest)):
            return guess
        question = f"{stored.path} is {shape_text(stored.shape)}, and does not say what its axes are."
        if (kind := ask(question, {each: KINDS[each] for each in (guess.kind, *guess.others)})) is None:
            return guess
    return Guess(check_kind(found, kind))


def _recognised(found: SourcePreview) -> Guess:
    """Recognise the source by its largest array that is not damaged."""
    while True:
        try:
            return recognise(found)
        except DamagedFileError as error:
            if not (rest := [each for each in found.headers if each.path != error.path]) or rest == found.headers:
                raise
            found = replace(found, headers=rest)


def read_as(found: SourcePreview, kind: Kind | None) -> None:
    """Set the keys of ``[rows]`` that a kind needs. A cube that cannot be flattened is cut into single pixels."""
    if kind == "activations":
        as_activations(found)
    elif kind == "rows" and (schema := schema_of_part(found.files[0].path)) and schema.labels:
        choose_options(found, replace(found.options, labels=[*schema.labels]), as_rows=True)
    elif kind == "columns":
        choose_options(found, replace(found.options, transpose=True), as_rows=True)
    elif kind == "cube" and found.family == "arrays" and found.largest and (axis := band_axis(found.largest)) != 1:
        as_positions(found, transpose=axis == 0)


def taken_as(guess: Guess) -> Iterator[str]:
    """Yield the run file's comments on the kind."""
    if guess.kind:
        yield f"  taken as: {KINDS[guess.kind]}" + f" ({guess.reason})" * bool(guess.reason)
    if guess.others:
        yield "  THAT IS A GUESS. If it is wrong, run featcore init again with one of these:"
        yield from (f"    --kind {kind:<11}  {KINDS[kind]}" for kind in guess.others)
