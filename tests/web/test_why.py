"""The verdict on the job page, reached by the demo's picker."""

import pytest
from playwright.sync_api import expect

from tests.processes import Server

pytestmark = pytest.mark.slow


def test_a_picked_scenario_leads_to_its_verdict_and_signals(browser, visit, tmp_path):
    with Server(tmp_path, "--scenario", "healthy", "--gpus", "32", command="demo") as server:
        dashboard = visit(server.url)
        page = dashboard.page
        page.get_by_label("Scenario").select_option(label="Starved data loader")
        section = page.get_by_role("region", name="Why is it slow?")
        expect(section).to_contain_text("kept its GPUs waiting for work")
        answer = server.get("why", id=dashboard.params["id"])
        expect(section.get_by_role("figure")).to_have_count(len(answer["evidence"]))
        expect(section).to_contain_text(f"rank {answer['straggler']['rank']}, {answer['host']}")
        with dashboard.loading():
            section.get_by_role("link", name=answer["host"], exact=True).click()
        assert dashboard.text("h1") == answer["host"]
        page.goto("about:blank")
