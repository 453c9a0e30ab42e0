import os
import shutil

import pytest

from tests.processes import Server
from tests.web.dashboard import Dashboard

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    """For a module only: Playwright's event loop would be in the way of other tests' loops."""
    from playwright.sync_api import sync_playwright

    program = os.environ.get("FASTCOL_CHROMIUM") or shutil.which("chromium")
    if not program:
        why = "no chromium on PATH, and FASTCOL_CHROMIUM is not set"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a dashboard. Whatever reaches its console fails the test."""
    opened = []

    def open_dashboard(url, address="", **options):
        options = {"viewport": {"width": 1280, "height": 900}, "timezone_id": "UTC", **options}
        opened.append(Dashboard(browser.new_page(**options), url))
        opened[-1].open(address)
        return opened[-1]

    yield open_dashboard
    for dashboard in opened:
        dashboard.page.context.close()
    assert [line for dashboard in opened for line in dashboard.console] == []


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "data") as running:
        yield running
