import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def chromium():
    """For one module only, since Playwright keeps an event loop running that other tests would trip on."""
    if not (executable := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        yield browser


@pytest.fixture
def open_page(chromium, request):
    """Opens a page on a server. The test fails if it logs an error, breaks the policy or shows a dialog."""
    problems, pages = [], []

    def note(message):
        # Chromium also logs the status of a page that shows a refused form.
        refused = "status of 4" in message.text and "/static/" not in message.location["url"]
        if message.type == "error" and not refused:
            problems.append(message.text)

    def opener(http=None, **options):
        http = http or request.getfixturevalue("http")
        page = chromium.new_page(base_url=str(http.base_url), **options)
        page.set_default_timeout(15_000)
        page.on("console", note)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        pages.append(page)
        return page

    yield opener
    for page in pages:
        page.close()
    assert not problems


@pytest.fixture
def page(http, open_page):
    return open_page(http)
