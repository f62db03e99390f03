"""Text on its way to a terminal or to Prefect."""

import re

_FLAGS = {
    "in the run file, such as array = ": "such as --array ",
    "skip_unreadable = true": "--skip-unreadable",
    "set allow_missing_chunks": "give --allow-missing-chunks",
    "set skip_existing": "give --skip-existing",
    "set replace": "give --replace",
    "their patch_size": "their --patch-size",
    "give sigma": "give --sigma",
    "in [rows], set": "give a --run-file, and in its [rows], set",
}


def with_flags(message: str) -> str:
    """For a command that has no run file."""
    return re.sub("|".join(map(re.escape, _FLAGS)), lambda found: _FLAGS[found[0]], message)


def printable(text: str) -> str:
    """A file's name may hold characters that a terminal obeys."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def literal(text: str) -> str:
    """A Markdown code span, in which nothing is markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {printable(text)} {fence}"
