"""The whole job in Chromium, against `apeportal up`: a real web server, worker and database."""

import json
import os
import re
import secrets
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from evidence.formats.statements import APE, SIGN_OFF
from evidence.formats.values import sha256
from reviews.demo.producer import Producer, commit_subject, process_statement
from tests.portal import a_run
from tests.programs import Installation, program


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    apeportal = Installation(tmp_path_factory.mktemp("home"))
    with apeportal.up("--demo") as up:
        apeportal.url, apeportal.passwords = up.url, up.passwords
        yield apeportal


def walk(apeportal, visit, folder, commit, log, tool, said):
    """`folder` holds key.pub, and files/ with a log and evidence that names no reviewer."""

    def gate(status):
        return apeportal.json("gate", commit, "--workspace=demo", status=status)["verdict"]

    apeportal.run("trust", "add", folder / "key.pub", "--name", commit, "--workspace=demo")
    admin = visit(apeportal.url, "admin", apeportal.passwords["admin"])
    page = admin.open("/upload/")
    page.locator("input[type=file]").set_input_files(sorted((folder / "files").iterdir()))
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("status")).to_contain_text("Evidence: 1 new, 0 known. Logs: 1 new")

    admin.open(f"/subjects/?q={commit[:7]}").locator("tbody a").first.click()
    expect(page.get_by_label("Verdict")).to_contain_text("names no reviewer")
    page.locator(f"svg a[href*='/sessions/{log}/']").first.click()
    expect(page.locator("main")).to_contain_text(said)
    assert admin.accessibility_problems() == []

    assert gate(3) == "escalate"
    admin.open(f"/subjects/{commit}/").get_by_role("link", name="Open the review").click()
    page.get_by_role("radio", name="Approve").check()
    page.get_by_label("Reason").fill("I read the session.")
    page.get_by_label("Your password").fill(apeportal.passwords["admin"])
    page.get_by_label("Your password").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("signed")
    assert gate(0) == "pass"

    expect(admin.open(f"/impact/?tool={tool}").locator("main")).to_contain_text(commit[:10])

    admin.open(f"/sessions/{log}/").get_by_role("link", name="Erase").click()
    page.get_by_label("Reason").fill("The person asked.")
    page.get_by_role("button", name="Propose").click()
    expect(page.locator("h1")).to_contain_text("proposed")
    officer = visit(apeportal.url, "demo-officer", apeportal.passwords["demo-officer"]).page
    officer.goto(page.url)
    officer.get_by_label("Legal ground").fill("GDPR Art. 17(1)(b)")
    officer.get_by_label("Your password").fill(apeportal.passwords["demo-officer"])
    officer.get_by_role("button", name="Approve and erase").click()
    expect(officer.locator("h1")).to_contain_text("done")

    main = admin.open(f"/subjects/{commit}/").locator("main")
    expect(main).to_contain_text("erased")
    expect(main).not_to_contain_text("altered")
    assert admin.accessibility_problems() == []
    assert gate(0) == "pass"
    expect(admin.open(f"/impact/?tool={tool}").locator("main")).to_contain_text(commit[:10])


def test_the_demo_has_hundreds_of_commits_and_long_sessions(running, visit):
    admin = visit(running.url, "admin", running.passwords["admin"])
    expect(admin.open("/impact/?mcp_server=tracker").locator("main")).to_contain_text(re.compile(r"2\d\d process st"))
    admin.open("/").get_by_role("link", name="Read a long session").click()
    admin.page.locator("tbody a").first.click()
    expect(admin.page.locator("main")).to_contain_text(re.compile(r"· 1\d\d events"))


def test_with_generated_evidence(running, visit, tmp_path):
    producer, run, commit = Producer(), a_run(tool="mcp:ledger/lookup"), secrets.token_hex(20)
    (tmp_path / "files").mkdir()
    (tmp_path / "key.pub").write_text(producer.key.public.pem)
    (tmp_path / "files/log.json").write_bytes(run.data)
    statement = process_statement(commit_subject(commit), [run], owner="ines@example.com")
    (tmp_path / "files/evidence.json").write_bytes(producer.sign(statement))
    walk(running, visit, tmp_path, commit, run.digest, "mcp__ledger__lookup", "Fix the rounding.")


def test_with_a_real_transcript_and_the_real_cosign(running, visit, tmp_path, corpus):
    def cosign(words):
        environment = os.environ | {"COSIGN_PASSWORD": ""}
        subprocess.run([program("cosign"), *words.split()], cwd=tmp_path, env=environment, check=True)

    transcript, commit = (
        (corpus / "transcripts/claude-code/entire-2.1.12-mcp.jsonl").read_bytes(),
        secrets.token_hex(20),
    )
    (tmp_path / "files").mkdir()
    (tmp_path / "files/session.jsonl").write_bytes(transcript)
    cited = [{"uri": "session.jsonl", "digest": {"sha256": sha256(transcript)}}]
    statement = process_statement(commit_subject(commit), [a_run()], owner="ines@example.com", sessionsLogs=cited)
    (tmp_path / "statement.json").write_text(json.dumps(statement))
    cosign("generate-key-pair --output-key-prefix key")
    offline = "--key key.key --use-signing-config=false --tlog-upload=false --yes"
    cosign(f"attest-blob {offline} --statement statement.json --type {APE} --bundle files/bundle.json")
    walk(running, visit, tmp_path, commit, sha256(transcript), "mcp:ide/getDiagnostics", "getDiagnostics")

    token = running.json("token", "add", "admin", "--workspace=demo")["token"]
    headers = {"Authorization": f"Bearer {token}"}
    api = httpx.Client(base_url=running.url.replace("/w/demo", "/api/v1"), headers=headers, timeout=60)
    evidence = {entry["kind"]: entry for entry in api.get(f"/subjects/{commit}/").json()["evidence"]}
    assert all(evidence[kind]["verified"] for kind in ("process", "sign-off", "deletion"))
    (tmp_path / "sign-off.json").write_bytes(api.get(f"/evidence/{evidence['sign-off']['digest']}/").content)
    (tmp_path / "portal.pub").write_text(running.run("trust", "export", "--workspace=demo").stdout)
    checks = "--insecure-ignore-tlog --new-bundle-format=false --check-claims=false"
    cosign(f"verify-blob-attestation --key portal.pub {checks} --type {SIGN_OFF} --signature sign-off.json")


def test_every_page_in_the_menu_passes_axe_and_fits_a_phone(running, visit):
    """With the demo's long lists. `test_accessibility` has every page, wide and light too."""
    admin, problems = visit(running.url, "admin", running.passwords["admin"]), {}
    page = admin.page
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 900})
    admin.wait_for_rest()
    addresses = page.locator("#menu nav a, .account a").evaluate_all("links => links.map(link => link.href)")
    for address in addresses:
        page.goto(address)
        admin.wait_for_rest()
        overflows = page.evaluate("document.documentElement.scrollWidth > innerWidth")
        problems[address] = admin.accessibility_problems() + ["it scrolls sideways"] * overflows
    assert len(addresses) > 20
    assert {address: found for address, found in problems.items() if found} == {}
