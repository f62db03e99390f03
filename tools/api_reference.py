"""Write ``docs/api.md`` from the public names' signatures and docstrings: ``make docs``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import featcore
import featpipe

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"

_OPENING = """# API reference

Samples and atoms are rows, so `X ≈ codes @ atoms`. Estimators are scikit-learn transformers, and have its methods too.
[Running a job](running.md) has the commands and the run file. `make docs` writes this page from the docstrings.
"""

_NOT_CALLED = (featcore.Coder, featcore.Estimator, featcore.Engine, featcore.Learner, featcore.Rows, featpipe.Settings)

_SUPPORTED: dict[type, tuple[str, ...]] = {
    featpipe.StoredArray: ("read", "chunks", "axes", "white"),
    featcore.Engine: ("blocks", "reduce", "sample"),
}
"""The classes whose other members serve only featcore itself."""


def page() -> str:
    parts = [_OPENING]
    for package in (featcore, featpipe):
        links = (_link(package, name) for name in package.__all__)
        parts.append(f"**{package.__name__}:** {' · '.join(links)}\n")
    for package in (featcore, featpipe):
        for name in package.__all__:
            thing = getattr(package, name)
            parts += [f"## {package.__name__}.{name}\n", *_call(name, thing), _prose(thing)]
            if inspect.isclass(thing):
                parts += [f"It is a subclass of {_link(featcore, base.__name__)}.\n" for base in _public_bases(thing)]
                if methods := "".join(_methods(thing)):
                    parts.append(f"**Methods and properties**\n\n{methods}")
    return "\n".join(parts)


def _link(package: Any, name: str) -> str:
    return f"[{name}](#{package.__name__}{name.lower()})"


def _public_bases(kind: type) -> list[type]:
    return [base for base in (featcore.Coder, featcore.Estimator, featcore.InputError) if base in kind.__mro__[1:]]


def _call(name: str, thing: Any) -> list[str]:
    if inspect.isclass(thing) and (issubclass(thing, Exception) or thing in _NOT_CALLED):
        return []
    return ["```python\n" + textwrap.fill(name + _signature(thing), 116, subsequent_indent="    ") + "\n```\n"]


def _signature(thing: Any) -> str:
    """Print a signature without annotations, which each version of Python prints in its own way."""
    public = (each for name, each in inspect.signature(thing).parameters.items() if name != "self" and name[0] != "_")
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in public])).replace("<factory>", "...")


def _methods(kind: type) -> Iterator[str]:
    """List a class's methods, less those that its public base class describes."""
    for name, member in inspect.getmembers(kind, lambda each: inspect.isroutine(each) or type(each) is property):
        function = inspect.unwrap(getattr(member, "fget", member))
        if "_" in (name[0], name[-1]) or not str(getattr(function, "__module__", "")).startswith("feat"):
            continue
        inherited = [getattr(base, name) for base in _public_bases(kind) if hasattr(base, name)]
        if name not in _SUPPORTED.get(kind, [name]) or (inherited and (member in inherited or not function.__doc__)):
            continue
        call = f"- `{name}`, a property" if isinstance(member, property) else f"- `{name}{_signature(member)}`"
        text = " ".join(_prose(function).split()) if function.__doc__ else ""
        yield f"{call}{': ' * bool(text)}{text}\n"


def _prose(thing: Any) -> str:
    """Turn a docstring in NumPy's style into Markdown."""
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
