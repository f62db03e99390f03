"""Where a NetCDF-3 file keeps its variables. netCDF4 does not say, and reads what a cut file lacks as zeros."""

import math
from collections.abc import Iterator
from typing import IO, NamedTuple

_TYPE_BYTES = dict(enumerate([1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8], 1))


class Extent(NamedTuple):
    header_bytes: int
    offsets: list[int]  # of the variables, in their order
    first_record: int  # its offset. A record holds one step of each variable that has the unlimited dimension
    record_bytes: int


def read_extent(file: IO[bytes]) -> Extent:
    """Walk through the header. It raises `ValueError` if the file lacks any values."""
    size = file.seek(0, 2)
    file.seek(3)
    if (version := int.from_bytes(file.read(1))) not in (1, 2, 5):
        raise ValueError("it is in no known version of NetCDF")

    def number(width: int = 8 if version == 5 else 4) -> int:
        if len(content := file.read(width)) < width:
            raise ValueError("it is cut short")
        return int.from_bytes(content)

    def skip(n_bytes: int) -> None:
        file.seek(min(n_bytes + -n_bytes % 4, size), 1)

    def named_entries() -> Iterator[None]:
        number(4)  # which list it is
        for _ in range(number()):
            skip(number())
            yield

    def skip_attributes() -> None:
        for _ in named_entries():
            skip(_TYPE_BYTES[number(4)] * number())

    n_records = number()
    lengths = [number() for _ in named_entries()]  # 0 for the unlimited dimension
    skip_attributes()
    offsets, fixed, steps = list[int](), dict[int, int](), dict[int, int]()
    for _ in named_entries():
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        n_bytes = _TYPE_BYTES[number(4)] * math.prod(filter(None, shape))
        number()  # the same, if it fits
        offsets.append(number(4 if version == 1 else 8))
        (steps if shape[:1] == [0] else fixed)[offsets[-1]] = n_bytes
    record_bytes = sum(n + -n % 4 * (len(steps) > 1) for n in steps.values())
    first_record = min(steps, default=0)
    ends = [offset + n for offset, n in fixed.items()] + [first_record + n_records * record_bytes] * (n_records > 0)
    if max(ends, default=0) > size:
        raise ValueError("it is cut short")
    return Extent(file.tell(), offsets, first_record, record_bytes)
