"""Phrases that many messages share."""


def abbreviate(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shape_text(shape: tuple[object, ...]) -> str:
    return "×".join(map(str, shape))


def as_text(name: str) -> str:
    """Return a file's name as valid text, since a file system may hold names that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()
