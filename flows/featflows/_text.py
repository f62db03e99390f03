"""Users' text, where something other than a person reads it first."""


def printable(text: str) -> str:
    """A file's name may hold characters that a terminal obeys."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
