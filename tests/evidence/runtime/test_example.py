"""The example runtime against `apeportal up`, as docs/runtimes.md tells it."""

import contextlib
import os
import subprocess
import sys

from playwright.sync_api import expect

from apeportal import cli
from evidence.runtime.client import Client
from evidence.runtime.models import Execution
from tests.programs import MANAGE
from tests.reviews.desk.test_browser import add_passkey

EXAMPLES = MANAGE.parent / "examples" / "runtime"


@contextlib.contextmanager
def example(name, *words, environment):
    """Yields the process, with the first line that it printed."""
    command = [sys.executable, EXAMPLES / name, *words]
    environment = environment | {"PYTHONPATH": str(MANAGE.parent)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.said = process.stdout.readline().strip()
            yield process
        finally:
            process.terminate()


def shows(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def test_report_watch_search_and_replay(portal, visit, settings, tmp_path):
    token, apeportal = portal.token("runtime", "collector"), portal.installation()
    environment = apeportal.environment | {"APEPORTAL_TOKEN": token}
    settings.PASSWORD_HASHERS = settings.PASSWORD_HASHERS[::-1]  # one that `up` knows too
    portal.member("auditor", "auditor", "admin")
    portal.member("reviewer")
    (key := tmp_path / "portal.pub").write_text(portal.command("trust", "export")["pem"])
    with (
        apeportal.up() as up,
        example("adapter.py", up.url, "--key", key, "--port", "0", environment=environment) as adapter,
    ):
        portal.command("adapter", "add", "refunds", adapter.said, "--reporter", "runtime")
        with example("agent.py", up.url, "--order", "1042", environment=environment) as agent:
            assert agent.wait(60) == 0
        source, auditor = Execution.objects.get(), visit(up.url, "auditor")
        (subject,) = source.subject["digest"].values()
        (hit,) = portal.command("impact", "--tool", "payment.check", "--versions", ">=3,<4")["results"]
        assert (hit["subject"], hit["status"], hit["logs"]) == (subject, "affected", [source.log.digest])
        page = auditor.open(f"/w/default/subjects/{subject}/")
        page.locator(f"svg a[href*='/sessions/{source.log.digest}/']").first.click()
        shows(page, "Governance decision: allow payment.refund")

        page.goto(agent.said)
        page.get_by_role("link", name="Replay…").click()
        page.get_by_label("At event").select_option("2")
        page.get_by_label("Reason").fill("Does it refund without a payment record?")
        page.get_by_label("Who bears the cost").fill("Internal audit")
        assert auditor.accessibility_problems() == []
        page.get_by_role("button", name="Ask for approval").click()
        shows(page, "Waiting for a second person")
        reviewer = visit(up.url, "reviewer")
        add_passkey(reviewer)
        reviewer.page.goto(page.url)
        page.goto("about:blank")  # so that only one page polls
        reviewer.page.get_by_role("button", name="Approve and run with your passkey").click()
        expect(reviewer.page.locator("tr.added", has_text="support.escalate")).to_be_visible()
        expect(reviewer.page.locator("tr.removed")).to_contain_text("payment.refund")
        assert reviewer.accessibility_problems() == []

        with Client(up.url, token) as client, client.execution("watched", "refund-agent") as run:
            page.goto(run.url)
            run.decision("deny")
            run.tool_call("ledger.delete")
            shows(page, "A tool was called after a governance decision denied it.")
            assert auditor.accessibility_problems() == []
        shows(page, "Sealed events")
        for path in ("executions", "executions/replays", "runtimes"):
            auditor.open(f"/w/default/{path}/")
            assert auditor.accessibility_problems() == []


def test_the_delegation_example_leaves_a_chain_that_verifies(tmp_path, capsys):
    with example("delegation.py", tmp_path, environment=os.environ) as orchestrator:
        assert orchestrator.wait(60) == 0
    files = [tmp_path / "receipts.jsonl", "--key", tmp_path / "subagent.pub", "--result", tmp_path / "result.txt"]
    assert cli.execute(["verify", *map(str, files)]) == 0
    assert capsys.readouterr().out.startswith("PROCESS_ATTESTED")
    assert orchestrator.said.startswith("PROCESS_ATTESTED")
