"""Write the generated part of three reference pages: the API, the commands and the run file's keys.

Each page keeps its own text above `MARK`. Griffe reads the docstrings, and griffe2md renders the API from them.
The pages are committed, so that they can be read in the repository, and a test keeps them up to date.
"""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import griffe
import griffe2md
import typer

import featcore
import featpipe
from featcore._coding import CODERS
from featcore._learners import LEARNERS
from featflows.cli.application import JOBS, app, command_name, example
from featpipe._config.methods import NOT_IN_RUN_FILES
from featpipe._config.sections import SECTIONS

ROOT = Path(__file__).parents[1]
MARK = "<!-- `make docs` writes the rest of this page from the code. -->"

_BASES = (featcore.Coder, featcore.Estimator, featcore.InputError)
_NOT_CALLED = (featcore.Coder, featcore.Estimator, featcore.Engine, featcore.Learner, featcore.Rows, featpipe.Settings)
_SUPPORTED: dict[type, tuple[str, ...]] = {
    featpipe.StoredArray: ("read", "chunks", "axes", "white"),
    featcore.Engine: ("blocks", "reduce", "sample"),
}
"""The classes whose other members serve only featcore itself."""

_STYLE: Any = {
    "summary": False,
    "show_bases": False,
    "show_root_members_full_path": False,
    "show_object_full_path": False,
}


@cache
def _source() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(
        search_paths=[ROOT, ROOT / "pipeline"],
        docstring_parser="numpy",
        docstring_options={"warnings": False},
        allow_inspection=False,
    )
    for package in ("featcore", "featpipe"):
        loader.load(package)
    loader.resolve_aliases()
    return loader.modules_collection


def _parsed(thing: Any) -> Any:
    return _source()[f"{thing.__module__}.{thing.__qualname__}"]


def _entries(parsed: Any) -> Iterator[Any]:
    """Yield the lists of parameters, attributes and results in a docstring."""
    sections = parsed.docstring.parsed if parsed.docstring else []
    return (section.value for section in sections if isinstance(section.value, list))


def _line(text: str) -> str:
    return " ".join(text.replace("``", "`").split())


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [[_line(cell).replace("|", "\\|") for cell in row] for row in (heads, *rows)]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|" + "---|" * len(cells[0]), *lines[1:]])


def api() -> Iterator[str]:
    packages = featcore, featpipe
    for package in packages:
        links = (f"[{name}](#{package.__name__}{name.lower()})" for name in package.__all__)
        yield f"**{package.__name__}:** {' · '.join(links)}"
    for package in packages:
        for name in package.__all__:
            yield _api_entry(f"{package.__name__}.{name}", getattr(package, name))


def _api_entry(title: str, thing: Any) -> str:
    parsed = _parsed(thing)
    bases = [base for base in _BASES if base in getattr(thing, "__mro__", ())[1:]]
    members = list(_members(thing, bases)) if inspect.isclass(thing) else []
    is_called = not (thing in _NOT_CALLED or (inspect.isclass(thing) and issubclass(thing, Exception)))
    _tidy(parsed, thing)
    for name in members:
        _tidy(parsed.all_members[name], getattr(thing, name))
    text = griffe2md.render_object_docs(parsed, _STYLE | {"members": members, "inherited_members": bool(members)})
    if not is_called:
        text = re.sub(r"\A(.*\n\n)```python\n.*\n```\n", r"\1", text)
    text = re.sub(r"\[([^][]*)\]\(#[^)]*\)", r"\1", text)  # griffe2md links every name, also those with no entry
    text = re.sub(r"(?<=```python\n).*", lambda call: textwrap.fill(call[0], 88, subsequent_indent="    "), text)
    text = re.sub(r"<code>(.*?)</code>", lambda kind: f"`{kind[1].replace('`', '')}`", text)
    text = re.sub(r"(?<!`)``(?!`)", "`", re.sub(r" –\s*$", "", text, flags=re.MULTILINE))
    rest = text.partition("\n")[2].replace("\n### ", "\n\n### ")  # griffe2md puts no blank line after some lists
    notes = (f"\n\nA subclass of [`{base.__name__}`](#featcore{base.__name__.lower()})." for base in bases)
    return re.sub(r"\n{3,}", "\n\n", f"## `{title}`{''.join(notes)}\n{rest}").strip()


def _members(kind: type, bases: list[Any]) -> Iterator[str]:
    """List a class's methods and properties, less those that its public base class describes."""
    for name, member in inspect.getmembers(kind, lambda each: inspect.isroutine(each) or type(each) is property):
        function = inspect.unwrap(getattr(member, "fget", member))
        if "_" in (name[0], name[-1]) or not str(getattr(function, "__module__", "")).startswith("feat"):
            continue
        inherited = [getattr(base, name) for base in bases if hasattr(base, name)]
        if name in _SUPPORTED.get(kind, [name]) and not (inherited and (member in inherited or not function.__doc__)):
            yield name


def _tidy(parsed: Any, thing: Any) -> None:
    """Show defaults by their values and not by their constants' names, and a shared description only once."""
    function = parsed.all_members.get("__init__") if parsed.is_class else parsed
    if function is not None and function.is_function:
        values = inspect.signature(thing).parameters
        for parameter in list(function.parameters):
            if parameter.name.startswith("_"):
                del function.parameters[parameter.name]
            elif parameter.name in values and values[parameter.name].default is not inspect.Parameter.empty:
                parameter.default = repr(values[parameter.name].default).replace("<factory>", "...")
    for index, section in enumerate(parsed.docstring.parsed if parsed.docstring else []):
        if isinstance(section, griffe.DocstringSectionReturns):  # Griffe would take a sentence there for a type
            text = re.split(r"\n\n[\w ]+\n-+\n", parsed.docstring.value.partition("Returns\n-------\n")[2])[0]
            parsed.docstring.parsed[index] = griffe.DocstringSectionText(f"**Returns:** {_result(text)}")
    for entries in _entries(parsed):
        groups = [list(group) for _, group in groupby(entries, lambda entry: entry.description or id(entry))]
        for first, *others in groups:
            first.name = ", ".join(entry.name for entry in (first, *others))
            first.description = _line(first.description)
            if f"{first.name} : " not in parsed.docstring.value:  # keep a shape from the docstring, but no type hint
                first.annotation = None
        entries[:] = [group[0] for group in groups]


def _result(text: str) -> str:
    """Turn a docstring's ``name : shape`` into code, and keep its sentences as they are."""
    return _line(re.sub(r"^(\w+) : (.*)", r"`\1` (\2).", text, flags=re.MULTILINE))


def commands() -> Iterator[str]:
    parsers = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    links = {job: (f"[`{name}`](#featcore-{name})" for name in map(command_name, each)) for job, each in JOBS.items()}
    yield _table(["To", "Use"], ([job.lower(), ", ".join(names)] for job, names in links.items()))
    for command in (command for each in JOBS.values() for command in each):
        parser = parsers[command_name(command)]
        yield f"## featcore {parser.name}\n\n{_line(parser.help)}\n\n```sh\n{example(command)}\n```"
        yield _table(["Argument", "Default", "Meaning"], map(_flag, parser.params))


def _flag(parameter: Any) -> list[str]:
    if parameter.opts[0].startswith("-"):
        name = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {parameter.metavar}")
    else:
        name = (parameter.metavar or parameter.name.upper()) + "..." * (parameter.nargs == -1)
    default = "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"
    return [f"`{name.replace('|', ' / ')}`", "required" if parameter.required else default, parameter.help]


def run_file() -> Iterator[str]:
    sections = {*SECTIONS, "whitening", "learner", "coder"}
    yield "## Keys at the top"
    yield _fields(featpipe.Settings, sections)
    for name, section in SECTIONS.items():
        yield f"## `[{name}]`"
        yield _fields(section)
    yield "## `[whitening]`"
    yield _arguments(featcore.Whitening)
    for name, registry in (("learner", LEARNERS), ("coder", CODERS)):
        yield f"## `[{name}]`"
        for method in filter(registry.is_built_in, registry.names()):
            kind: Any = registry.choose(method)
            yield f'### `method = "{method}"`'
            yield f"These are the arguments of [`{kind.__name__}`](api.md#featcore{kind.__name__.lower()})."
            yield _arguments(kind)


def _toml(value: Any) -> str:
    return "" if value is None else f"`{json.dumps(value)}`"


def _fields(model: Any, without: Iterable[str] = ()) -> str:
    rows = []
    for name, field in model.model_fields.items():
        if name not in without:
            docstring = _parsed(model).members[name].docstring
            if not docstring:
                raise SystemExit(f"{model.__name__}.{name} needs a docstring, which the manual shows")
            rows.append([f"`{name}`", "required" if field.is_required() else _toml(field.default), docstring.value])
    return _table(["Key", "Default", "Meaning"], rows)


def _arguments(kind: Any) -> str:
    entries = [entry for entries in _entries(_parsed(kind)) for entry in entries]
    meanings = {name: entry.description for entry in reversed(entries) for name in entry.name.split(", ")}
    keys = [each for name, each in inspect.signature(kind).parameters.items() if name not in NOT_IN_RUN_FILES]
    rows = []
    for meaning, group in groupby(keys, lambda key: meanings[key.name]):
        sharing = list(group)
        defaults = ["required" if key.default is key.empty else _toml(key.default) for key in sharing]
        shown = ", ".join(default or "none" for default in defaults) if any(defaults) else ""
        rows.append([", ".join(f"`{key.name}`" for key in sharing), shown, meaning])
    return _table(["Key", "Default", "Meaning"], rows)


PAGES: dict[Path, Callable[[], Iterator[str]]] = {
    ROOT / "docs/reference/api.md": api,
    ROOT / "docs/reference/commands.md": commands,
    ROOT / "docs/reference/run-file.md": run_file,
}


def text_of(page: Path) -> str:
    opening = page.read_text("utf-8").partition(MARK)[0]
    return opening + "\n\n".join([MARK, *PAGES[page]()]) + "\n"


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(text_of(each), "utf-8")
