"""How a CSV file is laid out, from its first lines. What they leave open is refused, with the key that settles it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from featcore._base import DamagedFileError, Hint, InputError
from featpipe._base import AmbiguousFileError, DamagedLineError
from featpipe._config import ReadOptions

CsvRecord = tuple[int, list[str]]
"""The line that it ends on, and its cells."""

MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
"""In any letter case, these stand for NaN."""

_NUMBER = re.compile(r"[-+−]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""A number whose mark may be a decimal one, or may set off its thousands."""

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1e]")
_MARKUP = re.compile(r"\s*(<[!?]?[a-z][^<>]*>|\[?\s*\{\s*\")", re.IGNORECASE)
"""How HTML, XML and JSON begin."""

_SENTENCE = re.compile(r"[^#,;\t|]*[: ][^,;\t|]*")
"""A lone line such as ``404: Not Found``, which is neither a comment nor a header of several names."""

csv.field_size_limit(max(csv.field_size_limit(), 2**24))


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    names: list[str]  # empty where the file gives none; those of columns that the rows leave out come last
    head: list[CsvRecord]  # the first rows of data
    after_line: int  # where the data begins


def records(lines: Iterable[str], delimiter: str, after_line: int = 0) -> Iterator[CsvRecord]:
    """Parse the records that are not blank. ``lines`` begins after that line."""
    reader = csv.reader(lines, delimiter=delimiter)
    for cells in reader:
        if any(map(str.strip, cells)):
            yield after_line + reader.line_num, cells


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().lower() not in MISSING


def filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def find_layout(path: str, lines: list[str], is_all: bool, options: ReadOptions) -> CsvLayout | None:
    """Find the delimiter and the header, or None for a file with no rows. ``lines`` are those after ``skip_lines``."""
    delimiter = options.delimiter or max(",;\t|", key=lambda mark: _numerals(lines, mark))
    found = list(records(lines, delimiter, options.skip_lines))[: None if is_all else -1]
    n_numeric = sum(any(map(is_number, cells)) for _, cells in found)
    if 2 * n_numeric < len(found) and _MARKUP.match(text := "".join(lines)):
        raise DamagedFileError(path, f"is no table, and may be a server's error page: it begins {text.strip()[:60]!r}")
    if not n_numeric:
        _refuse_unless_empty(path, "".join(lines), len(found), delimiter)
        return None
    if is_all and not lines[-1].endswith(("\n", "\r")):
        _refuse_cut_row(path, found)
    typical = [cells for _, cells in found[len(found) // 2 :]]
    width = Counter(map(len, typical)).most_common(1)[0][0]
    columns = zip(*(cells for cells in typical if len(cells) == width), strict=True)
    numeric = [at for at, cells in enumerate(columns) if sum(map(is_number, cells)) > sum(map(is_text, cells))]

    def is_comment(cells: list[str]) -> bool:
        return 0 in numeric and cells[0].startswith("# ")  # and not #DIV/0!, or a label

    def is_data(cells: list[str]) -> bool:
        mine = [cells[at] for at in numeric if at < len(cells)]
        return sum(map(is_number, mine)) > sum(map(is_text, mine)) and not is_comment(cells)

    start = next((at for at, (_, cells) in enumerate(found) if is_data(cells)), 0)
    above = [record for record in found[:start] if 2 * sum(map(bool, record[1])) > len(numeric)]
    firsts = [cells[0] for _, cells in found[start:]]
    unnamed = int(0 not in numeric or firsts[:3] in (["0", "1", "2"], ["1", "2", "3"]))  # R's row names have no heading
    headers = [record for record in above[::-1] if _may_name(record[1], width, unnamed, len(numeric))]
    header = min(headers, key=lambda record: filled(record[1]) > width, default=None)
    if options.header is False:
        header = None
    elif header is None and (options.header or _is_numeric_header(path, found[start:], numeric)):
        header, start = found[start], start + 1
    while start and found[start - 1] is not header and _is_all_missing(found[start - 1][1], width):
        start -= 1
    if header is None and options.header is None and start and _is_misfit_header(found[start - 1][1], width):
        line, cells = found[start - 1]
        raise InputError(
            f"line {line} of {path} looks like a header, but does not name each of its {width:,} columns once; "
            "mend it, or set header = false in [csv] to go by position",
            path=path,
        )
    for line, cells in found[:start]:
        if (header is None or line > header[0]) and any(map(is_number, cells)) and not is_comment(cells):
            raise DamagedLineError(
                path,
                f"line {line}",
                f"is neither a row of {len(numeric)} numbers nor a header; "
                f"mend it, or set skip_lines = {line} in [csv]",
            )
    names = [name.strip() for name in header[1]] if header else []
    if header and filled(names) == width - 1 == len(names) and any(filled(cells) == width for cells in typical):
        names.insert(0, "")
    elif filled(names) == width + 1 and names[0] in ("", "#"):  # of an index that was not written
        del names[0]
    after_line = found[start - 1][0] if start else options.skip_lines
    names = (names + [""] * width)[: max(width, filled(names))] if header else []
    return CsvLayout(delimiter, names, found[start:], after_line)


def _refuse_unless_empty(path: str, text: str, n_records: int, delimiter: str) -> None:
    """Refuse a file that begins without numbers, unless it is empty or only a header."""
    if _CONTROL.search(text):
        raise DamagedFileError(path, "is not text, or not UTF-8; if it is text, save it as UTF-8")
    if n_records == 1 and _SENTENCE.fullmatch(text.strip()):
        raise DamagedFileError(path, f"is no table, and may be a server's error page: it says {text.strip()[:60]!r}")
    if n_records > 1:
        raise DamagedFileError(
            path,
            f"has no numbers in its first lines, with {delimiter!r} between the cells; "
            "in [csv], set delimiter or skip_lines",
        )


def _refuse_cut_row(path: str, found: list[CsvRecord]) -> None:
    """Refuse a last row that is shorter than those above it, before a small file's layout is taken from it."""
    (line, last), usual = found[-1], min((len(cells) for _, cells in found[-9:-1]), default=0)
    if len(last) < usual:
        raise DamagedLineError(path, f"line {line}", f"has {len(last):,} cells, and other rows have {usual:,}")


def _numerals(lines: list[str], delimiter: str) -> int:
    """Measure how much of the text is numbers, with this between the cells. Decimal commas make ``,`` lose."""
    rows = [cells for _, cells in records(lines, delimiter) if len(cells) > 1 or delimiter == ","]
    return sum(len(cell) for cells in rows for cell in cells[:200] if is_number(cell))


def _may_name(cells: list[str], width: int, unnamed: int, n_numeric: int) -> bool:
    """Say whether a row can be the header. A title fills too few cells, and a row of units repeats itself.

    It may name more columns than the rows have, since loggers leave out empty cells at the end of a row.
    """
    names = [cell for cell in cells if cell.strip()]
    fits = width <= len(cells) + unnamed and (filled(cells) <= width or not any(map(is_number, cells)))
    return fits and len(set(names)) == len(names) >= n_numeric - 1


def _is_all_missing(cells: list[str], width: int) -> bool:
    return len(cells) == width and all(cell.strip().lower() in MISSING for cell in cells)


def _is_misfit_header(cells: list[str], width: int) -> bool:
    """Say whether a row has names for nearly all columns. Dropping it would hide that they are in another order."""
    names = {cell.strip() for cell in cells if is_text(cell)}
    return len(names) >= max(width - 1, 3) and not cells[0].startswith("#") and not any(" " in name for name in names)


def _is_numeric_header(path: str, found: list[CsvRecord], numeric: list[int]) -> bool:
    """Say whether the first row of numbers is the columns' names: pandas' 0, 1, 2…, or years, or wavelengths."""
    line, first = found[0]
    rest = [[cells[at].strip() for at in numeric if at < len(cells)] for _, cells in found[1:]]
    mine = [first[at].strip() for at in numeric if at < len(first)]
    named = [cell for cell in mine if is_number(cell)]
    unnamed_index = not first[0].strip() and all(cells[0].strip() for _, cells in found[1:])
    counts = named == [str(count) for count in range(len(named))] and len(named) > 1
    if counts and (unnamed_index or not all(cell.lstrip("-").isdigit() for cells in rest for cell in cells)):
        return True
    steps = _steps(named)
    even = len(steps) >= 2 and len(set(steps)) == 1 and steps[0] > 0
    rising = len(steps) >= 7 and min(steps) > 0
    if len(named) < len(mine) and any(map(is_text, mine)):  # "id,400,410", or a damaged row
        unlike = True
    else:
        unlike = (counts or even or rising or unnamed_index) and not all(
            min(_steps(cells), default=0) > 0 for cells in rest
        )
    if unlike:
        raise AmbiguousFileError(
            f"line {line} of {path} ({', '.join(first[:4])}…) may be a header or a row",
            path,
            Hint("csv", "in [csv], set header = true or false"),
            {"header": True},
        )
    return False


def _steps(cells: list[str]) -> list[float]:
    values = [float(cell.replace(",", ".").replace("−", "-")) for cell in cells if is_number(cell)]
    return [after - before for before, after in pairwise(values)]


def find_decimal(path: str, layout: CsvLayout, columns: list[int]) -> str:
    cells = [(line, row[at].strip()) for line, row in layout.head for at in columns if at < len(row)]
    marked = {mark: [(line, cell) for line, cell in cells if mark in cell and is_number(cell)] for mark in ".,"}
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    doubtful = mark == "," or layout.delimiter == ";"
    if doubtful and marked[mark] and all(_GROUPED.fullmatch(cell) for _, cell in marked[mark]):
        line, cell = marked[mark][0]
        raise InputError(
            f"{cell} in line {line} of {path} may be a fraction or count thousands; "
            f"if it is a fraction, set decimal = {mark!r} in [csv], and if not, save it without the mark"
        )
    return mark
