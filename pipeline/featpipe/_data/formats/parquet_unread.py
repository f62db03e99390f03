"""Finding a Parquet file's columns that hold numbers in forms that are not read: nested, as bytes or as text."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

_GROUPS, _ROWS = 4, 16
"""So many of the first stand for the file."""

FEW_FLOATS = 4

_KEY_BYTES, _HASH_BYTES = 16, 64
"""A UUID's length, and the longest usual hash's."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|nan", re.IGNORECASE)
_SEPARATORS = re.compile(r"""[\s,;|\[\](){}"']+""")


def is_real(kind: Any) -> bool:
    """Say whether a type holds fractions, as features do, and ids and counts do not."""
    return pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def rival_columns(file: Any, names: Sequence[str], width: int, beside_reals: bool) -> list[str]:
    """Return those of these columns that may be the data, in place of a list of ``width`` numbers.

    A list of floats gives way only to at least as many floats. A list of integers, which may be ids, gives way to less.
    """
    rivals, in_text = [], {}
    for name, leaves in leaves_by_column(file).items():
        if name not in names:
            continue
        reals = sum(count for kind, count, _ in leaves if is_real(kind))
        integers = sum(count for kind, count, _ in leaves if pa.types.is_integer(kind))
        n_bytes = sum(size for kind, _, size in leaves if _is_bytes(kind))
        n_letters = sum(size for kind, _, size in leaves if _is_text(kind))
        if reals >= width if beside_reals else reals or integers >= width:
            rivals.append(name)
        elif n_bytes and not beside_reals:
            rivals += [name] * any(len(value) > _KEY_BYTES for value in _head(file, name, bytes)[0])
        elif n_bytes >= 2 * width and len(leaves) == 1:  # not a picture with its path
            rivals += [name] * _are_arrays(_head(file, name, bytes)[0])
        elif n_letters >= (2 * width if beside_reals else 1):
            in_text[name] = _numbers_in_text(*_head(file, name, str))
    rivals += [name for name, (reals, total) in in_text.items() if (reals if beside_reals else total) >= max(width, 2)]
    if not beside_reals and sum(reals for reals, _ in in_text.values()) > FEW_FLOATS:
        rivals += [name for name, (reals, _) in in_text.items() if reals]
    return [name for name in names if name in rivals]


def _is_bytes(kind: Any) -> bool:
    tests = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view
    return any(test(kind) for test in tests)


def _is_text(kind: Any) -> bool:
    return any(test(kind) for test in (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view))


def leaf_types(kind: Any) -> Iterator[Any]:
    """Yield the plain types within a type, in the order that Parquet stores them."""
    if isinstance(kind, pa.BaseExtensionType):
        yield from leaf_types(kind.storage_type)
    elif pa.types.is_dictionary(kind):
        yield from leaf_types(kind.value_type)
    elif kind.num_fields:
        for number in range(kind.num_fields):
            yield from leaf_types(kind.field(number).type)
    else:
        yield kind


def leaves_by_column(file: Any) -> dict[str, list[tuple[Any, float, float]]]:
    """Give each leaf's type, and its mean numbers of values and of bytes in a row. All are in the footer."""
    about = file.metadata
    groups = list(islice((g for g in map(about.row_group, range(about.num_row_groups)) if g.num_rows), _GROUPS))
    n_rows, found = sum(group.num_rows for group in groups), dict[str, list[tuple[Any, float, float]]]()
    leaves = ((field.name, kind) for field in file.schema_arrow for kind in leaf_types(field.type))
    for number, (name, kind) in enumerate(leaves):
        chunks = [group.column(number) for group in groups]
        count, size = sum(each.num_values for each in chunks), sum(each.total_uncompressed_size for each in chunks)
        found.setdefault(name, []).append((kind, count / n_rows, size / n_rows))
    return found


def _head(file: Any, name: str, kind: type) -> tuple[list[Any], int]:
    """Return all values of one type in a column's first rows, and how many of those rows are not null."""

    def within(value: Any) -> Iterator[Any]:
        if isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                yield from within(item)
        elif isinstance(value, kind):
            yield value

    rows = next(file.iter_batches(_ROWS, columns=[name], use_threads=False))[name].drop_null().to_pylist()
    return list(within(rows)), len(rows)


def _are_arrays(blobs: list[bytes]) -> bool:
    """Say whether these are arrays' bytes, or what `numpy.save` makes of arrays. Encoded pictures differ in length."""
    alike = len(blobs) > 1 and len(set(map(len, blobs))) == 1 and len(blobs[0]) > _HASH_BYTES
    return alike or any(blob.startswith(b"\x93NUMPY") for blob in blobs)


def _numbers_in_text(texts: list[str], n_rows: int) -> tuple[float, float]:
    """Count, for a mean row, the fractions and all the numbers in texts that hold little else, as a printed array."""
    words = [word for text in texts for word in _SEPARATORS.split(text) if word]
    numbers = list(filter(_NUMBER.fullmatch, words))
    if len(numbers) <= 0.7 * len(words):
        return 0, 0
    return len(numbers) / n_rows * any("." in number for number in numbers), len(numbers) / n_rows
