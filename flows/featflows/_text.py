"""Users' text, where something other than a person reads it first."""

import re


def printable(text: str) -> str:
    """A file's name may hold characters that a terminal obeys."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def literal(text: str) -> str:
    """A Markdown code span, in which nothing is markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {printable(text)} {fence}"
