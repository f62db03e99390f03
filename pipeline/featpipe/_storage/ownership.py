"""Telling featcore's own entries from a user's by their names, so that only its own are ever removed."""

import os
import re
from contextlib import suppress

from featcore import _files

DIGEST = "[0-9a-f]{16}"

ATTEMPT = "attempt-[0-9a-f]{12}(?:[0-9a-f]{4})?"
"""A command's private folder, or a group of codes."""


def entries_named(folder: str, pattern: str) -> list[str]:
    """List a folder's entries whose whole name matches a regular expression. The folder need not exist."""
    names = _files.children(folder) if _files.kind_of(folder) == "folder" else {}
    return sorted(name for name in names if re.fullmatch(pattern, name))


def draft_of(pattern: str) -> str:
    """Return the pattern for what a killed write of these names leaves."""
    return rf"\.(?:{pattern})\.[0-9a-f]{{32}}"


def remove_named(folder: str, pattern: str) -> None:
    for name in entries_named(folder, pattern):
        _files.remove(_files.join(folder, name))


def remove_if_empty(folder: str) -> None:
    if not _files.is_url(folder):
        with suppress(OSError):
            os.rmdir(folder)
    elif not entries_named(folder, ".*"):
        _files.remove(folder)
