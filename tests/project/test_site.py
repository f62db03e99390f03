"""The manual's site, as `make docs` builds it, opened from the disk in Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urldefrag

import pytest

from browser import chromium, fits

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [page.relative_to(ROOT / "docs").with_suffix(".html") for page in sorted((ROOT / "docs").rglob("*.md"))]

BROKEN_PICTURES = """async () => {
    const pictures = [...document.images];
    const loaded = await Promise.allSettled(pictures.map((each) => each.decode()));
    return pictures.filter((each, index) => loaded[index].status !== "fulfilled").map((each) => each.src);
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("zensical")
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "docs", folder / "docs")
    shutil.copy(ROOT / "zensical.toml", folder)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "site"


def test_every_page_fits_and_has_its_pictures_and_links(site):
    links, anchors = set(), {}
    with chromium() as opened:
        for name in PAGES:
            page = opened((site / name).as_uri(), 1280)
            page.wait_for_load_state("networkidle")
            assert fits(page), name
            page.set_viewport_size({"width": 360, "height": 800})
            assert fits(page), name
            assert page.evaluate(BROKEN_PICTURES) == []
            assert not page.locator("article p", has_text="|---").count(), f"a table of {name} is shown as text"
            links |= set(page.eval_on_selector_all("a[href]", "all => all.map((each) => each.href)"))
            anchors[page.url] = {"", *page.eval_on_selector_all("[id]", "all => all.map((each) => each.id)")}
            page.close()
    assert len(links) > len(PAGES)
    assert [
        link for link in links if unquote(urldefrag(link).fragment) not in anchors.get(urldefrag(link).url, ())
    ] == []


@pytest.mark.parametrize("width", [360, 1280])
def test_the_search_leads_to_a_page(site, width):
    with chromium() as opened:
        page = opened((site / "reference/glossary.html").as_uri(), width)
        page.wait_for_load_state("networkidle")
        page.locator("label[for=__search]:visible, .md-search__button:visible").first.click()
        page.get_by_role("combobox").fill("Lanczos")
        page.locator("a[href*='pca.html']", has_text="Lanczos").first.click()
        page.wait_for_url("**/reference/pca.html*")
        page.wait_for_load_state("networkidle")
