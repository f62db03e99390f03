"""The tutorial and the guides work as they are written. ``manual.py`` says how a page is read."""

import re
import shlex
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manual import DOCS, PAGES, agrees, faults_of, steps_of

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
PROVIDERS = packages_distributions()

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def names_in(lines):
    """The packages that some requirements bring, through featcore's extras too."""
    names = set()
    for each in map(Requirement, lines):
        names.add(canonicalize_name(each.name))
        if each.name == "featcore":
            names |= names_in(PROJECT["dependencies"] + [line for extra in each.extras for line in EXTRAS[extra]])
    return names


def installed_by(steps):
    """The packages of a page's first block, which may hold nothing but a new environment and pip's command."""
    assert [at for at, step in enumerate(steps) if step.kind == "install"] == [0]
    *before, command = steps[0].body.splitlines()
    assert before in ([], ["python3 -m venv .venv", ". .venv/bin/activate"])
    pip, install, *arguments = shlex.split(command)
    assert (pip, install) == ("pip", "install")
    assert arguments[0].startswith("/path/to/featcore"), "the name alone would look on PyPI"
    return names_in(each.removeprefix("/path/to/") for each in arguments)


@pytest.mark.slow
@each_page
def test_a_page_prints_what_it_shows(page, tmp_path):
    text = page.read_text("utf-8")
    for name in installed_by(steps_of(text)) & {"torch", "transformers"}:
        pytest.importorskip(name)
    faults = faults_of(text, tmp_path)
    assert not faults, "\n\n".join([*faults, f"If that is right, run: python tests/manual.py {page}"])


@each_page
def test_a_page_installs_what_it_imports_and_so_does_make(page):
    steps = steps_of(page.read_text("utf-8"))
    installed = installed_by(steps)
    assert installed <= names_in(["featcore[dev,guides]"])
    code = "".join(step.body for step in steps if step.kind == "python")
    imported = set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE))
    for name in imported - {"featcore", "featpipe"} - sys.stdlib_module_names:
        assert installed & set(map(canonicalize_name, PROVIDERS.get(name, [name]))), name


def test_the_pictures_are_those_that_the_pages_show():
    steps = [(page, step) for page in PAGES for step in steps_of(page.read_text("utf-8"))]
    shown = {page.parent / step.shown for page, step in steps if step.kind == "picture"}
    assert shown == set(DOCS.glob("guides/pictures/*"))


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("learning: done in 1.4 s, objective 0.042197", "learning: done in 31.0 s, objective 0.042203", True),
        ("1  2026-01-02T03:04:05+00:00  c75e90a1df5b9a20  4", "1  2027-11-12T13:14:15+00:00  0123456789012345 4", True),
        ("error  seconds\n25.5%  2.4  best", "error  seconds\n25.6%  12.0  best", True),
        ("as the deployment featcore-nightly-68e5c1", "as the deployment featcore-nightly-012345", True),
        ("off by 0.004", "off by 0.005", True),
        ("error 400", "error 399.9", True),
        ("error 4", "error 5.5", False),
        ("error  seconds\n25.5%  2.4  best", "error  seconds\n35.5%  2.4  best", False),
        ("error  seconds\n25.5%  2.4  best", "error  seconds\n25.5%  2.4", False),
        ("accuracy: 1.00", "accuracy: 0.95", False),
        ("amplitude 3.3928216", "amplitude -3.3928216", False),
        ("amplitude 3.3928216", "amplitude 3.9928216", False),
        ('"a.edf",223,0.892,1', '"a.edf",224,0.892,1', False),
        ("12345678 rows", "12345679 rows", False),
        ("340 events", "339 events", False),
        ("Gate: passed", "Gate: failed", False),
        ("PSNR: 31.6", "PSNR: nan", False),
        ("True", "True\nwarning: more", False),
    ],
)
def test_outputs_may_differ_only_as_machines_do(shown, printed, same):
    assert agrees(shown, printed) == same


def test_a_wider_tolerance_holds_for_one_output():
    text = fenced(("sh", "true")) + "<!-- tolerance: 10% -->\n" + fenced(("text", "a"), ("sh", "true"), ("text", "b"))
    assert [step.tolerance for step in steps_of(text)] == [0.1, 0]
    assert agrees("513 rows: 20.04", "530 rows: 19", 0.1) and not agrees("513 rows", "613 rows", 0.1)


def fenced(*blocks):
    return "".join(f"```{kind}\n{body}\n```\n\n" for kind, body in blocks)


def test_wrong_and_missing_outputs_are_found(tmp_path):
    right = [("toml", "# a.toml\nx = 1"), ("sh", "tail -1 a.toml"), ("text", "x = 1"), ("python", "x = 2")]
    wrong = [("python", "print(x)"), ("text", "3"), ("sh", "echo unshown >&2")]
    first, second = faults_of(fenced(*right, *wrong), tmp_path)
    assert "- 3\n+ 2" in first and "+ unshown" in second


@pytest.mark.parametrize(
    "text",
    [
        fenced(("sh", "false | cat\ntrue")),
        fenced(("python", "1 / 0")),
        fenced(("bash", "true")),
        fenced(("toml", "x = 1")),
        fenced(("text", "from nowhere")),
        "- a list\n  ```sh\n  true\n  ```\n",
        "![A picture from nowhere](a.png)",
        '<img src="a.png">',
        "An indented block:\n\n    false\n",
        fenced(("sh", "false && true\ntrue")),
        "<!-- picture: a.png -->\n![A picture that was not made](a.png)",
    ],
)
def test_no_block_fails_or_is_passed_over_unseen(text, tmp_path):
    with pytest.raises(AssertionError):
        faults_of(text, tmp_path)
