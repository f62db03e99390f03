"""Write ``docs/api.md`` from the public names' signatures and docstrings: ``make docs``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import featcore
import featpipe

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

_OPENING = """# API reference

Samples and atoms are rows, so `X ≈ codes @ atoms`. Estimators are scikit-learn transformers, and have its methods too.
[Running a job](running.md) has the commands and the run file. `make docs` writes this page from the docstrings.
"""


def page() -> str:
    parts = [_OPENING]
    for package in (featcore, featpipe):
        full = {name: f"{package.__name__}.{name}" for name in package.__all__}
        links = (f"[{name}](#{path.replace('.', '').lower()})" for name, path in full.items())
        parts.append(f"**{package.__name__}:** {' · '.join(links)}\n")
    described: dict[Any, str] = {}
    for package in (featcore, featpipe):
        for name in package.__all__:
            thing = getattr(package, name)
            parts += [f"## {package.__name__}.{name}\n", *_call(name, thing), _prose(thing)]
            if inspect.isclass(thing) and (methods := "".join(_methods(thing, described))):
                parts.append(f"**Methods**\n\n{methods}")
    return "\n".join(parts)


def _call(name: str, thing: Any) -> list[str]:
    if inspect.isclass(thing) and (issubclass(thing, Exception) or thing is featpipe.Settings):
        return []
    return ["```python\n" + textwrap.fill(name + _signature(thing), 116, subsequent_indent="    ") + "\n```\n"]


def _signature(thing: Any) -> str:
    """Without annotations, which each version of Python prints in its own way."""
    public = (each for name, each in inspect.signature(thing).parameters.items() if name != "self" and name[0] != "_")
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in public]))


def _methods(kind: type, described: dict[Any, str]) -> Iterator[str]:
    """One that was described under an earlier class is only named."""
    for name, member in inspect.getmembers(kind, lambda each: inspect.isroutine(each) or type(each) is property):
        function = inspect.unwrap(getattr(member, "fget", member))
        if "_" not in (name[0], name[-1]) and str(getattr(function, "__module__", "")).startswith("feat"):
            call = f"- `{name}{'' if isinstance(member, property) else _signature(member)}`"
            is_new = described.setdefault(function, kind.__name__) == kind.__name__
            text = " ".join(_prose(function).split()) if is_new and function.__doc__ else ""
            yield f"{call}{': ' * bool(text)}{text}\n"


def _prose(thing: Any) -> str:
    """A docstring in NumPy's style, as Markdown."""
    opening, *rest = re.split(r"\n\n([\w ]+)\n-+\n", inspect.cleandoc(thing.__doc__ or "").replace("``", "`"))
    parts = [opening]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        parts.append(f"**{title}**\n")
        for head, text in re.findall(r"^(\S.*)((?:\n +.*)*)", body, re.MULTILINE):
            head = head if head.endswith(".") else re.sub(r"^(.*?)(?: : (.*))?$", r"`\1` \2", head).strip()
            parts[-1] += f"\n- {head}{': ' * bool(text)}{' '.join(text.split())}"
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
