"""All that is found out about a model's atoms, from which the table, the terminal's list and the pages are made."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from featcore._base import InputError, check_count
from featcore._coding import most_alike
from featpipe._base import as_text
from featpipe._cluster import Workers, check_workers, shown_stage
from featpipe._commands.explore.coded_model import CodedModel
from featpipe._commands.explore.examples import LabelChoice, RowInContext, look_up
from featpipe._commands.explore.tally import AtomTally, ChosenRows, tally_atoms
from featpipe._commands.explore.tokens import Decode, Snippet, decoder_of, snippets
from featpipe._report import RowForm, ShiftedCopies, position_text

_NEIGHBOURS = 6

_MOST_EXAMPLES, _MOST_FOR_AN_ATOM, _MOST_CONTEXT = 2**23, 10_000, 256


@dataclass(frozen=True)
class SurveyPlan:
    """Says what to look for. Making one checks all that needs no workers."""

    coded: CodedModel
    atoms: np.ndarray | None
    n_strongest: int
    n_typical: int
    labels: LabelChoice
    decode: Decode | None

    @classmethod
    def of(
        cls,
        coded: CodedModel,
        atoms: np.ndarray | None,
        n_strongest: int,
        n_typical: int,
        context: int | None,
        column: str | int | None,
        tokenizer: Any,
    ) -> Self:
        check_count("the number of examples", n_strongest)
        check_count("the number of typical examples", n_typical, least=0)
        check_count("context", context, least=0, optional=True)
        if (context or 0) > _MOST_CONTEXT:
            raise InputError(f"context is {context:,}, and the limit is {_MOST_CONTEXT}")
        most = min(_MOST_EXAMPLES // (coded.codes.shape[1] if atoms is None else len(atoms)), _MOST_FOR_AN_ATOM)
        if n_strongest + n_typical > most:
            raise InputError(f"{n_strongest + n_typical:,} examples for each atom are too many; the limit is {most:,}")
        labels = LabelChoice.of(coded.codes, column, context, tokenizer is not None)
        return cls(coded, atoms, int(n_strongest), int(n_typical), labels, decoder_of(tokenizer))


@dataclass(frozen=True)
class AtomSurvey:
    coded: CodedModel
    tally: AtomTally
    rows: dict[int, RowInContext]  # all that the tally chose
    snippets: dict[int, Snippet]  # of those that have a label
    label_name: str | None  # of the column that the labels are from

    @classmethod
    def made(cls, plan: SurveyPlan, workers: Workers) -> Self:
        codes = plan.coded.codes
        workers = check_workers(workers, [codes.store], {})
        with shown_stage(workers, "codes") as context:
            tally = tally_atoms(context, codes, plan.atoms, plan.n_strongest, plan.n_typical)
        with shown_stage(workers, "examples") as context:
            chosen = np.unique(np.concatenate([each.rows[each.keys > 0] for each in (tally.strongest, tally.typical)]))
            rows = look_up(context, codes, chosen, plan.labels)
            name = None if plan.labels.column is None else codes.label_names[plan.labels.column]
            return cls(plan.coded, tally, rows, snippets(rows, plan.decode), name)

    @cached_property
    def form(self) -> RowForm:
        return RowForm.of(self.coded.trained.model)

    @property
    def densities(self) -> np.ndarray:
        return self.tally.counts / self.coded.codes.shape[0]

    @property
    def is_signed(self) -> bool:
        return bool(self.tally.negative_shares.any())

    def neighbours(self, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
        """Return each atom's nearest others, as the coder sees them, and their cosines."""
        with shown_stage(workers, "neighbours"):
            return most_alike(self.coded.trained.model.atoms, None, _NEIGHBOURS, self.is_signed, workers.mapped)

    def shifted(self) -> ShiftedCopies | None:
        return ShiftedCopies.of(self.coded.trained.model, self.is_signed)

    def position_text(self, row: int) -> str:
        return position_text(self.rows[row].position, self.coded.codes.are_patches, self.form.sample_rate)

    def records(self, chosen: ChosenRows, atom: int) -> list[dict[str, Any]]:
        """Describe an atom's strongest or typical examples as plain values."""
        found, rate = [], self.form.sample_rate if self.coded.codes.are_patches else None
        for row, value in examples_of(chosen, atom):
            place, snippet = self.rows[row], self.snippets.get(row)
            record = {"row": row, "value": value, "file": as_text(place.file) or None, "position": list(place.position)}
            record["seconds"] = place.position[-1] / rate if rate else None
            found.append(record | dict(zip(("before", "label", "after"), snippet or [None] * 3, strict=True)))
        return found

    def label_counts(self, chosen: ChosenRows, atom: int) -> list[tuple[str, int]]:
        """Count the labels of an atom's examples, the commonest first."""
        labels = (self.snippets[row].label for row, _ in examples_of(chosen, atom) if row in self.snippets)
        return Counter(labels).most_common()


def examples_of(chosen: ChosenRows, atom: int) -> Iterator[tuple[int, float]]:
    """Yield each example's row and coefficient."""
    count = np.count_nonzero(chosen.keys[atom])
    return zip(chosen.rows[atom, :count].tolist(), chosen.values[atom, :count].tolist(), strict=True)
