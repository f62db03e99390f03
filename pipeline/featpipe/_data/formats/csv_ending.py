"""Whether a CSV file whose last line has no line break was cut inside its last number.

Many whole files end so, and the format has no length or checksum. So the last cell is compared with those above it.
"""

import re
from typing import NamedTuple

from featcore import _files
from featcore._base import DamagedFileError
from featpipe._base import DamagedLineError
from featpipe._data.formats.csv_layout import CsvLayout, filled, is_number, records

_TAIL_BYTES = 2**16

_LEAST_ROWS = 20
"""Among fewer, the last cell is too often the shortest by chance."""

_PARTS = re.compile(r"[-+−]?[0-9]*(?:[.,]([0-9]*))?(?:e[-+]?([0-9]+))?", re.IGNORECASE)


class _Digits(NamedTuple):
    decimals: int
    exponent: int


def read_ending(path: str) -> tuple[int, str]:
    """Return a file's size, and its last bytes as text unless they end in a line break or are compressed."""
    with _files.open_file(path, 1) as file:
        size = file.seek(0, 2)
        file.seek(max(size - 1, 0))
        if path.lower().endswith(".gz") or (last := file.read(1)) in b"\r\n":
            return size, ""
        if last == b"\0":
            raise DamagedFileError(path, "ends in NUL bytes, as a file does that was not written to its end")
        file.seek(max(size - _TAIL_BYTES, 0))
        return size, file.read(_TAIL_BYTES).decode(errors="replace")


def may_be_cut(path: str, ending: str, layout: CsvLayout, is_all: bool, column: int) -> bool:
    """Refuse a file whose last cell, in this ``column``, is surely cut. Say whether it only looks so."""
    *before, line = re.split(r"[\r\n]+", ending)
    written = line.rpartition(layout.delimiter)[2].strip()
    if written.endswith('"') and len(written) > 1:
        return False
    rows = [cells for _, cells in layout.head]
    last = next((cells for _, cells in records([line], layout.delimiter)), [])
    if not last or (before and len(last) != column + 1):  # it is no row, or reading it will tell
        return False
    rows = rows[:-1] if is_all else rows + [cells for _, cells in records(before[1:], layout.delimiter)]
    above, cell = [cells[column].strip() for cells in rows if column < len(cells)], last[-1].strip()
    if line.count('"') % 2 and (written.startswith('"') or (before and f'{layout.delimiter}"' in line)):
        fault = "inside quotes"
    elif not cell and above and all(above) and filled(last) == len(last) - 1:
        fault = "without its last cell"
    elif (usual := _fixed_digits(above, rows)) and (mine := _digits(cell)) and mine < usual:
        fault = f"in {cell!r}, with fewer digits than the numbers above it"
    else:
        return len(above) >= _LEAST_ROWS and is_number(cell) and len(cell) < min(map(len, above))
    raise DamagedLineError(
        path, "the last line", f"ends {fault}, so the file is cut short; if it is whole, end it with a line break"
    )


def _digits(cell: str) -> _Digits | None:
    parts = _PARTS.fullmatch(cell) if is_number(cell) else None
    return _Digits(len(parts[1] or ""), len(parts[2] or "")) if parts else None


def _fixed_digits(column: list[str], rows: list[list[str]]) -> _Digits | None:
    """Return the digits of a column's numbers, if a format such as ``%.6f`` or ``%.18e`` gave them all as many."""
    found = set(filter(None, map(_digits, column)))
    if len(found) != 1 or not (usual := found.pop()).decimals:
        return None
    # A writer of shortest forms may give a few short numbers equal lengths by chance, but never pads one with a zero.
    alike = [cell.strip().lower() for cells in rows for cell in cells if _digits(cell.strip()) == usual]
    is_padded = any(cell.partition("e")[0].endswith("0") for cell in alike)
    return usual if is_padded or (usual.decimals >= 4 and len(alike) >= 5) else None
