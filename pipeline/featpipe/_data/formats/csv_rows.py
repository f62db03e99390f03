"""CSV, read from start to end by one task. Every cell is a number, or the message names its line."""

import gzip
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, Hint, InputError
from featpipe._base import DamagedLineError, reporting_damage
from featpipe._config import ReadOptions
from featpipe._data.formats import csv_layout
from featpipe._data.formats.base import Reader
from featpipe._data.formats.csv_ending import may_be_cut, read_ending
from featpipe._data.formats.csv_layout import MISSING, CsvRecord, filled, is_number, is_text, records
from featpipe._data.formats.table import RowBatch, StoredTable, choose_columns, refuse_counters, refuse_text

_HEAD_LINES, _LEAST_LINES, _HEAD_BYTES = 200, 24, 2**18
_LONGEST_LINE = 2**26
_BATCH_CELLS = 2**18
_ZEROED = "\0" * 8
"""A block that a disk or a download lost. One NUL may be a token's label."""

_FORMATTED = re.compile(r"\([\d.,]+\)|[\d.,]+ ?[-%€]|[$€£] ?-?[\d.,]+|-?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
_INDEX = re.compile(r"Unnamed: 0(\.\d+)?")


@dataclass(frozen=True)
class CsvTable(StoredTable):
    """Reads a CSV file as rows. Its ``columns`` and its ``label_keys`` are numbers."""

    columns: tuple[int, ...]
    delimiter: str = ","
    decimal: str = "."
    after_line: int = 0
    n_cells: int = 0  # in a row, less empty ones at its end
    size: int = 0
    has_missing: bool = False
    guessed_rows: int = 0
    extra_names: tuple[str, ...] = ()  # of the columns after those, which most rows leave out
    spare_cells: int = 0  # how many of them a row may fill, since the run file says what they are
    may_be_cut: bool = False  # inside its last number

    def parts(self) -> Sequence[tuple[None, int]]:
        return [(None, self.size)]

    @property
    def estimated_rows(self) -> int:
        return self.guessed_rows

    def batches(self, part: None) -> Iterator[RowBatch]:
        start, sums = 0, np.zeros(self.width)
        with reporting_damage(self.path), _opened(self.path) as text:
            rows = records(_intact(self.path, text, self.after_line), self.delimiter, self.after_line)
            while batch := list(islice(rows, max(_BATCH_CELLS // self.n_cells, 1))):
                values = self._values(batch)
                yield RowBatch(values, [[cells[at] for _, cells in batch] for at in self.label_keys], start)
                start, sums, last = start + len(batch), sums + np.nansum(values, axis=0), (batch[-1], values[-1])
        if start > 3:
            self._refuse_total(*last, sums, start)

    def _refuse_total(self, record: CsvRecord, values: np.ndarray, sums: np.ndarray, n_rows: int) -> None:
        """Refuse a last row that is the sum of the others, as a spreadsheet's may be. It is then half of all."""
        is_named = any(re.search("total|sum", cell, re.IGNORECASE) for cell in record[1])
        is_telling = values.any() if is_named else n_rows > 8 and self.width > 2 and values.all()
        if is_telling and np.allclose(2 * values, sums, rtol=1e-3, atol=0):
            raise InputError(f"line {record[0]} of {self.path} is the total of the rows above it; delete it")

    def _values(self, batch: list[CsvRecord]) -> np.ndarray:
        most = self.n_cells + self.spare_cells
        for line, cells in batch:
            if len(cells) != self.n_cells and (len(cells) < self.n_cells or filled(cells) > most):
                count = max(filled(cells), min(len(cells), self.n_cells))
                fault = f"has {count:,} cells, and other rows have {self.n_cells:,}"
                if most < count <= self.n_cells + len(self.extra_names):
                    hint = Hint("rows", f"in [rows], add {self.extra_names[most - self.n_cells]!r} to ignore")
                    raise InputError(f"line {line} of {self.path} {fault}", path=self.path, hint=hint)
                raise DamagedLineError(self.path, f"line {line}", fault)
            if self.spare_cells:
                cells += [""] * (most - len(cells))
        texts = [cells[at] for _, cells in batch for at in self.columns]
        if self.decimal == ",":  # a point must not pass for one
            texts = [text.replace(".", "?").replace(",", ".") for text in texts]
        try:
            values = np.array(texts, np.float64).reshape(len(batch), self.width)
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
        return np.array([[self._value(line, cells, place) for place in range(self.width)] for line, cells in batch])

    def _value(self, line: int, cells: list[str], place: int) -> float:
        text, other = cells[self.columns[place]].strip(), "." if self.decimal == "," else ","
        hint = None
        if is_text(text) or other in text:
            fault = f"is not a number with the decimal mark {self.decimal!r}"
            fault += "; mend it, or set decimal in [csv]" if is_number(text) else ""
        else:
            value = math.nan if text.lower() in MISSING else float(text.replace(",", ".").replace("−", "-"))
            if math.isfinite(value) or (self.has_missing and math.isnan(value)):
                return value
            fault = "is a missing value; fill it in" if math.isnan(value) else "is not finite"
            hint = Hint("mask_nan", "mask_nan = true takes it as missing") if math.isnan(value) else None
        column = repr(self.names[place]) if self.names else f"{self.columns[place]} (counted from 0)"
        where = f"{text[:40]!r} in line {line}, column {column},"
        if is_text(text):
            raise DamagedLineError(self.path, where, fault)
        raise InputError(f"{where} of {self.path} {fault}", path=self.path, hint=hint)


def _intact(path: str, lines: Iterable[str], after_line: int) -> Iterator[str]:
    """Yield the lines after one, and refuse a zeroed block, which would join the two ends of unrelated rows."""
    for number, line in enumerate(islice(lines, after_line, None), after_line + 1):
        if _ZEROED in line:
            raise DamagedLineError(path, f"line {number}", "holds NUL bytes")
        yield line


@contextmanager
def _opened(path: str) -> Iterator[TextIO]:
    with _files.open_file(path) as file:
        stream = gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
        try:
            yield io.TextIOWrapper(stream, "utf-8-sig", newline="")
        except UnicodeDecodeError:
            raise DamagedFileError(path, "is not UTF-8 text; if it is text, save it as UTF-8") from None


def _first_lines(path: str, skip: int) -> tuple[list[str], bool]:
    """Read a file's first lines, and say whether they are all that there are."""
    lines: list[str] = []
    with _opened(path) as text:
        for line in _intact(path, iter(lambda: text.readline(_LONGEST_LINE), ""), skip):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{path} has a line of more than {_LONGEST_LINE:,} characters, which is the limit")
            lines.append(line)
            if len(lines) >= _HEAD_LINES or (len(lines) >= _LEAST_LINES and sum(map(len, lines)) > _HEAD_BYTES):
                return lines, False
    return lines, True


def describe(path: str, options: ReadOptions) -> list[StoredTable]:
    if options.transpose:
        raise InputError(f"[rows] transpose is for arrays; save {path} with one sample in each line")
    if options.flatten:
        raise InputError(f"[rows] flatten is for arrays and nested columns, and each line of {path} is already a row")
    lines, is_all = _first_lines(path, options.skip_lines)
    size, ending = read_ending(path)
    layout = csv_layout.find_layout(path, lines, is_all, options)
    if layout is None or not layout.head:
        return []
    rows = [cells for _, cells in layout.head]
    lengths = sorted(map(len, rows))
    n_cells = min(max(filled(layout.names), *map(filled, rows)), lengths[len(lengths) // 2])
    names = layout.names[: max(n_cells, filled(layout.names))] or [""] * n_cells
    index = [at for at, name in enumerate(names) if layout.names and (_INDEX.fullmatch(name) or not (at or name))]
    chosen, labels = choose_columns(path, names, options, index)
    unknown = [at for at in chosen if at >= n_cells and options.columns is None]
    chosen = [at for at in chosen if at not in unknown]
    is_doubtful = bool(ending) and n_cells - 1 in chosen and may_be_cut(path, ending, layout, is_all, n_cells - 1)

    head = {at: [cells[at] for cells in rows if at < len(cells)] for at in chosen}
    text = [at for at in chosen if sum(map(is_text, head[at])) > sum(map(is_number, head[at]))]
    examples = [next(filter(is_text, head[at]))[:40] for at in text]
    for at, example in zip(text, examples, strict=True):
        if _FORMATTED.fullmatch(example.strip()):
            raise InputError(
                f"{path} has numbers such as {example!r} in the column {names[at] or at!r}; "
                "save them plain, with no thousands marks, units or brackets"
            )
    refuse_text(path, [names[at] or at for at in text], text and f"text such as {examples[0]!r}", options)
    whole = [at for at in chosen if head[at] and all(cell.strip().isdecimal() for cell in head[at])]
    refuse_counters(path, {names[at] or at: np.array(head[at], np.float64) for at in whole}, options)
    guess = 0 if is_all else size * len(rows) // sum(len(cell) + 1 for cells in rows for cell in cells)
    features = tuple(names[at] for at in chosen) if layout.names else None
    decimal = options.decimal or csv_layout.find_decimal(path, layout, chosen)
    how = layout.delimiter, decimal, layout.after_line, n_cells, size, options.mask_nan, max(guess, len(rows))
    extra = tuple(names[n_cells:]), min(unknown, default=len(names)) - n_cells
    if not chosen or max(labels, default=0) >= n_cells + extra[1]:
        raise InputError(f"the rows of {path} leave out its column {names[unknown[0]]!r}; in [rows], set columns")
    label_names = tuple(names[at] or str(at) for at in labels)
    about = path, None, len(chosen), np.dtype(np.float64), tuple(chosen), features, tuple(labels), label_names, *how
    return [CsvTable(*about, *extra, is_doubtful)]


CSV = Reader("CSV", describe, "tables")
