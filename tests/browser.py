"""Opening pages from the disk in Chromium."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def chromium():
    """Give a function that opens a page at some width. At the end, no page may have erred or asked for a network."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    faults = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-quic"])

        def opened(url, width):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.on("console", lambda found: found.type == "info" or faults.append(str(found)))  # Chromium's remarks
            for event in ("pageerror", "dialog", "requestfailed"):
                page.on(event, lambda found: faults.append(str(found)))
            page.on("request", lambda found: found.url.startswith(("file:", "data:")) or faults.append(found.url))
            page.goto(url)
            return page

        yield opened
    assert faults == [], faults


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
