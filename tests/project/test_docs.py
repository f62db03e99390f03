import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_api_reference_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "api_reference.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"](), "run: make docs"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", ["extending.md", "reference/convolution.md"])
def test_a_worked_example_prints_what_its_page_says(name, capsys):
    page = (ROOT / "docs" / name).read_text("utf-8")
    code, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL).groups()
    exec(code, {"__name__": __name__})
    assert capsys.readouterr().out == printed


@pytest.mark.slow
def test_the_examples_of_structured_codes_print_what_the_page_says(capsys):
    page, names = (ROOT / "docs/reference/structured.md").read_text("utf-8"), {}
    examples = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL)
    assert len(examples) == page.count("```python")
    for code, printed in examples:
        exec(code, names)
        assert capsys.readouterr().out == printed


def test_the_map_of_folders_is_complete():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    folders = {file.parent.name for base in ("featcore", "pipeline", "flows") for file in ROOT.glob(f"{base}/**/*.py")}
    assert [name for name in folders if f"{name}/" not in page] == []
