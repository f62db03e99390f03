"""Documents to run a language model on."""

import ast
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

_LEAST_WORDS = 30


def documents(folder: Path | None) -> list[str]:
    """The distinct texts of some length: a folder's ``.txt`` files, or else the docstrings of Python's library."""
    return list(dict.fromkeys(" ".join(words) for text in _texts(folder) if len(words := text.split()) >= _LEAST_WORDS))


def _texts(folder: Path | None) -> Iterator[str]:
    if folder:
        yield from (path.read_text("utf-8") for path in sorted(folder.rglob("*.txt")))
        return
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if not {"test", "tests", "site-packages", "idlelib"} & set(path.parts):
            with warnings.catch_warnings(action="ignore"):
                nodes = ast.walk(ast.parse(path.read_bytes()))
            documented = (node for node in nodes if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef))
            yield from (ast.get_docstring(node) or "" for node in documented)
