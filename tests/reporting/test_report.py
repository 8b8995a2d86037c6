"""The report, in a real browser."""

import base64
import html
import re
import shutil

import matplotlib
import pytest
import samples
from playwright.sync_api import sync_playwright

import pm_earlystop as pes

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )


@pytest.mark.parametrize("kind", samples.KINDS)
def test_the_page_loads_cleanly_offline_on_a_phone(kind, browser):
    path = pes.report(samples.KINDS[kind](), "report.html", title="<script>alert(1)</script>")
    page, trouble = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url)
        ),
    )
    page.goto(path.as_uri())
    assert trouble == []
    assert page.inner_text("h1") == "<script>alert(1)</script>"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    images = page.evaluate("[...document.images].map(i => i.naturalWidth > 0 && i.alt.length > 0)")
    assert all(images)
    assert len(images) == page.locator("figure").count() >= (kind != "modes")
    assert page.locator(".findings li").all_inner_texts() == pes.findings(samples.KINDS[kind]())
    page.close()


def test_labels_stay_text_in_the_page_and_the_figures_and_no_style_leaks():
    before = dict(matplotlib.rcParams)
    page = pes.report(samples.everything(), "report.html").read_text(encoding="utf-8")
    assert dict(matplotlib.rcParams) == before
    assert "<img src=x" not in page
    assert "[<img src=x onerror=alert(1)>]" in html.unescape(page)
    figures = "".join(
        base64.b64decode(each).decode() for each in re.findall(r"base64,([^\"]+)", page)
    )
    assert "<img" not in figures
    for label in ("$b$", "$\\nope{$", "a/b|c", "年齢"):
        assert label in html.unescape(figures)
