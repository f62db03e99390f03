import re
import runpy
import tomllib
from pathlib import Path

import pytest
import typer

import featcore
import featpipe
from featflows.cli import app
from featpipe._config.sections import SECTIONS

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))
EXAMPLE = re.compile(r"```python\n((?:(?!```).)*)```\s+```text\n(.*?)```", re.DOTALL)


def text_of(name):
    return (DOCS / name).read_text("utf-8")


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def test_the_reference_has_every_public_name_command_and_key():
    wanted = {
        "api.md": [f"## `{each.__name__}.{name}`" for each in (featcore, featpipe) for name in each.__all__],
        "commands.md": [f"## featcore {name}\n" for name in typer.main.get_command(app).commands],
        "run-file.md": [f"| `{key}` |" for section in SECTIONS.values() for key in section.model_fields],
    }
    for page, entries in wanted.items():
        text = text_of(f"reference/{page}")
        assert [entry for entry in entries if entry not in text] == [], "run: make docs"


@pytest.mark.slow
def test_the_generated_pages_are_up_to_date():
    pytest.importorskip("griffe2md")
    tool = runpy.run_path(str(ROOT / "tools" / "reference.py"))
    for page in tool["PAGES"]:
        assert page.read_text("utf-8") == tool["text_of"](page), "run: make docs"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        assert page not in PAGES or target.is_relative_to(DOCS), f"{path} would not be in the site"
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_the_navigation_lists_every_page_once():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    listed = re.findall(r"'([^']*\.md)'", repr(navigation))
    assert sorted(listed) == sorted(str(page.relative_to(DOCS)) for page in PAGES)


@pytest.mark.parametrize(
    "name",
    [
        "extending.md",
        "reference/convolution.md",
        *(
            pytest.param(f"reference/{name}.md", marks=pytest.mark.slow)
            for name in ("methods", "pca", "restoring", "structured")
        ),
    ],
)
def test_the_worked_examples_print_what_their_page_says(name, capsys):
    examples, names = EXAMPLE.findall(text_of(name)), {"__name__": __name__}
    assert len(examples) == text_of(name).count("```text") > 0
    for code, printed in examples:
        exec(code, names)
        assert capsys.readouterr().out == printed


def test_the_map_of_folders_is_complete():
    page = text_of("architecture.md")
    folders = {file.parent.name for base in ("featcore", "pipeline", "flows") for file in ROOT.glob(f"{base}/**/*.py")}
    assert [name for name in folders if f"{name}/" not in page] == []
