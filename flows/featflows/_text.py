"""Text on its way to a terminal or to Prefect."""

import re


def printable(text: str) -> str:
    """Escape the characters that a terminal would obey, which a file's name may hold."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def literal(text: str) -> str:
    """Wrap text in a Markdown code span, in which nothing is markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {printable(text)} {fence}"
