import shutil
from html.parser import HTMLParser

import pytest

from calibrant.report.html import render_fragment, render_html, write_html


def elements(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def test_the_page_is_self_contained_and_in_reading_order(document):
    page = render_html(document)
    links = [attributes[key] for _, attributes in elements(page) for key in ("src", "href") if key in attributes]
    assert [link[:5] for link in links] == ["data:", "data:"]
    order = [page.index(mark) for mark in ("<strong>Fail", "Run longer.", "<img", "<table", "How to reproduce")]
    assert order == sorted(order)
    assert "The first 500 of 600 rows" in page


@pytest.mark.parametrize("render", [render_html, render_fragment])
def test_markup_stays_text(document, render):
    assert not [tag for tag, attributes in elements(render(document)) if tag == "script" or "id" in attributes]


def test_a_notebook_cell_is_light(document):
    fragment = render_fragment(document)
    assert "<img" not in fragment
    assert len(fragment) < 12_000


@pytest.mark.optin
def test_a_browser_shows_the_page_without_errors_or_requests(document, tmp_path):
    from playwright.sync_api import sync_playwright

    address = write_html(document, tmp_path / "report.html").as_uri()
    messages, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.locator("#planted").count() == 0
        assert '<b id="planted">' in page.inner_text("h1")
        assert '<b id="planted">' in page.get_attribute("img", "alt")
        assert page.evaluate("document.images[0].naturalWidth") > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert messages == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
