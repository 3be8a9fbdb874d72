"""Each real harness, from `hook install` to the gate. The scripted model's own record is the truth."""

import html
import json

import pytest

from evidence.formats.components import Kind
from evidence.formats.logs.events import EventKind
from evidence.formats.logs.readers import read_log
from evidence.records.models import Log, Statement
from evidence.records.sessions import Outline
from tests.harnesses.agents import AGENTS, mail_server
from tests.harnesses.machine import AUTHOR, INSTALLED, Machine, write
from tests.programs import Installation
from tests.runners import REPOSITORY, Runner, pull_request

TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
VAT = "def vat(price):\n    return round(price * 0.2, 2)\n"
COMMIT_AND_PUSH = "git add vat.py && git commit -qm 'Add VAT' && git push -q origin HEAD:vat"
PACKAGES = {
    "claude-code": "@anthropic-ai/claude-code",
    "codex": "@openai/codex",
    "gemini-cli": "@google/gemini-cli",
    "copilot-cli": "@github/copilot",
}


def only(*names):
    return pytest.mark.parametrize("agent", names, indirect=True)


@pytest.fixture(params=AGENTS)
def agent(request, tmp_path):
    (folder := tmp_path / "machine").mkdir()
    machine = Machine(folder)
    files = {"README.md": "A shop.\n", ".gitignore": ".env\n", "docs/style.md": "Use spaces.\n"}
    machine.commit(files | {"AGENTS.md": "Follow @docs/style.md\n", "GEMINI.md": "Follow @docs/style.md\n"})
    machine.git("push", "-q", "origin", "main")
    return AGENTS[request.param](machine)


def steps(*calls):
    return [{"calls": [call]} for call in calls]


@pytest.fixture
def runner(portal, server, agent):
    machine, key = agent.machine, portal.producer.key.pem.decode()
    return Runner(machine.folder, machine.remote, key, str(machine.store), server, portal.token("collector"))


def attested(portal, runner, machine):
    """Runs the shipped GitHub job for a pull request of what the agent pushed. Returns the commit."""
    base, commit = machine.git("-C", machine.remote, "rev-parse", "main", "vat").split()
    machine.git("-C", machine.remote, "update-ref", "refs/pull/1/head", commit)
    runner.github("attest", "pull_request_target", pull_request(base, commit))
    assert portal.command("import", machine.store)["rejected"] == []
    return commit


def status_for(portal, version, commit):
    """What a search for that version of the MCP server's package says of the commit."""
    found = portal.command("impact", "--package", "mail-mcp", "--versions", f"=={version}")["results"]
    return {hit["subject"]: hit["status"] for hit in found}.get(commit)


def session_logs():
    logs = list(Log.objects.exclude(format="change"))
    assert len({log.session_id for log in logs}) == 1
    return logs


def results_sent(exchanges):
    """By call, the text that the harness gave the model as its result."""
    found = {}

    def visit(value):
        if isinstance(value, dict):
            if value.get("type", "").endswith(("tool_result", "_call_output")) or value.get("role") == "tool":
                call = value.get("tool_use_id") or value.get("call_id") or value["tool_call_id"]
                found[call] = json.dumps(value.get("content", value.get("output")))
            elif answer := value.get("functionResponse"):
                found[answer["id"]] = json.dumps(answer["response"])
        for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            visit(member)

    for exchange in exchanges:
        visit([exchange["request"].get(name) for name in ("messages", "contents")])
        visit([item for item in exchange["request"].get("input", []) if "tools" not in item])
    return found


def test_the_portal_has_all_that_the_model_said_and_was_told(portal, agent, runner):
    machine = agent.machine
    agent.install_hook(*AGENTS)  # some also run another's hooks
    main = [
        {"think": "First see what is here.", "say": "I will read the shop.", "calls": [agent.shell("cat README.md")]},
        *steps(*agent.lookup("tax")),
        {"say": "Now the code.", "calls": [agent.write("vat.py", VAT)]},
        *steps(agent.shell("echo no such $((6 * 7)); exit 3"), ["no_such_tool", {}], agent.shell("seq 100000 130000")),
        *steps(*agent.delegate("Check the rate. [script sub]")),
        {"say": "Committing.", "calls": [agent.shell(COMMIT_AND_PUSH)]},
        {"say": "VAT is added and pushed."},
    ]
    check = {"think": "The rate is in the code.", "say": "Checking.", "calls": [agent.shell("grep -n round vat.py")]}
    ran = agent.run({"main": main, "sub": [check, agent.finish("The rate is right.")]}, *agent.stream)
    assert len(ran.exchanges) == len(main) + 2
    commit = attested(portal, runner, machine)

    outline = Outline(session_logs())
    assert outline.main.label == "Transcript"
    api = portal.api("reviewer")
    stored = {log: api.get(f"logs/{log.digest}/").content for log in outline.logs}
    for recording in outline.recordings:
        assert all(stored[recording.longest].startswith(stored[log]) for log in recording.snapshots)
    native = [one.longest for one in outline.recordings if not one.longest.format.endswith("-hooks")]
    events = [event for log in native for event in read_log(stored[log]).events]

    def texts(kind):
        return [event.text for event in events if event.kind == kind]

    said = [exchange["step"] for exchange in ran.exchanges]
    assert sorted(texts(EventKind.REPLY)) == sorted(step["say"] for step in said if "say" in step)
    thoughts = [thought.removeprefix("Plan\n") for thought in texts(EventKind.THOUGHT)]
    assert sorted(thoughts) == sorted(step["think"] for step in said if "think" in step)
    assert sum(log.tokens for log in native) == sum(exchange["tokens"] for exchange in ran.exchanges)
    calls = [event for event in events if event.kind == EventKind.CALL]
    assert len(calls) == sum(len(step.get("calls", [])) for step in said)
    assert [call.tool for call in calls if call.pair is None and call.tool != "complete_task"] == []
    sent, shown = "\n".join(results_sent(ran.exchanges).values()), "\n".join(texts(EventKind.RESULT))
    for words in ("A shop.", "One letter is about tax.", "no such 42", "no_such_tool", "round(price", "100001"):
        assert (words, words in sent, words in shown) == (words, True, True)
    # The model got only the ends of the long output. All but Codex keep the rest in a side file.
    assert ("115000" in sent, "115000" in shown) == (False, agent.name != "codex")
    assert [event.label for event in events if event.kind in (EventKind.UNKNOWN, EventKind.UNREADABLE)] == []

    page = html.unescape(portal.pages("reviewer").get(outline.main.longest.get_absolute_url()).text)
    assert [step["say"] for step in main if "say" in step and step["say"] not in page] == []
    assert f"{outline.main.longest.tokens:,} tokens" in page

    claims = Statement.objects.get(kind="process").claims
    cited = {log.sha256 for log in claims.logs}
    assert [one.label for one in outline.recordings if cited.isdisjoint(log.digest for log in one.snapshots)] == []
    version = json.loads((INSTALLED / "node_modules" / PACKAGES[agent.name] / "package.json").read_text())["version"]
    assert {(part.name, part.version) for part in claims.components if part.kind == Kind.HARNESS} == {
        (agent.name, version)
    }
    assert ("docs/style.md" in [file.uri for file in claims.context]) == (agent.name != "codex")
    assert (claims.notes, claims.reviewers) == ([], [])
    assert portal.gate(commit, REPOSITORY) == ("escalate", ["no-reviewer"])
    assert status_for(portal, "1.0.16", commit) == "affected"

    # Its headless output, which is all that an agent in CI may leave.
    stream = read_log(ran.stdout.encode())
    assert main[-1]["say"] in [event.text for event in stream.events if event.kind == EventKind.REPLY]
    write(output := machine.folder / "output.jsonl", ran.stdout)
    job = Installation(machine.folder / "ci", APEPORTAL_SIGNING_KEY=portal.producer.key.pem.decode())
    base = machine.git("rev-parse", "origin/main")
    job.run("attest", output, "--commit", base, "--reviewer", AUTHOR, "--to", machine.store, cwd=machine.tree)
    portal.command("import", machine.store)
    assert portal.gate(base) == ("escalate", ["no-reviewer"])


def test_an_attended_session_passes(portal, agent, runner):
    agent.install_hook()
    agent.attend({"main": [*steps(agent.write("vat.py", VAT), agent.shell(COMMIT_AND_PUSH)), {"say": "Pushed."}]})
    commit = attested(portal, runner, agent.machine)
    assert runner.github("gate", "pull_request_target", pull_request("", commit)).split() == ["pass"]
    assert Statement.objects.get(kind="process").claims.reviewers == [f"@dev-gh <{AUTHOR}>"]


@only("claude-code")
def test_what_came_before_the_repository_and_after_the_commit_counts(portal, agent, runner):
    machine = agent.machine
    write(machine.tree / ".env", f"GITHUB_TOKEN={TOKEN}\n")
    agent.install_hook()
    calls = ["echo before $((6 * 7))", "cat shop/.env", "cd shop", f"echo 1 > vat.py; {COMMIT_AND_PUSH}"]
    calls.append("git push --force origin HEAD:other")
    main = steps(*map(agent.shell, calls), *agent.lookup("tax"))
    agent.run({"main": main}, *agent.server_options(mail_server(machine, "1.0.17")), cwd=machine.tree.parent)
    commit = attested(portal, runner, machine)
    verdict, rules = portal.gate(commit, REPOSITORY)
    assert (verdict, sorted(rules)) == ("escalate", ["force-push", "no-reviewer", "read-credentials"])
    uploaded = b"".join(path.read_bytes() for path in machine.store.rglob("*.log"))
    assert (b"before 42" in uploaded, TOKEN.encode() in uploaded, b"1.0.16" in uploaded) == (True, False, False)
    # The hooks joined late, when the files that the server was started from could have changed.
    assert status_for(portal, "1.0.17", commit) == "possible"


def test_each_finding_is_listed_once_and_a_server_has_the_version_that_ran(portal, agent, runner):
    """The tests fail in silence, which Codex's hooks do not show. With --no-verify, git runs no pre-push hook."""
    machine = agent.machine
    write(machine.folder / "bin/npm", "#!/bin/sh\nexit 1\n")
    (machine.folder / "bin/npm").chmod(0o755)
    agent.install_hook()
    push = agent.shell(COMMIT_AND_PUSH.replace("push", "push --no-verify"))
    main = steps(*agent.lookup("tax"), agent.write("vat.py", VAT), agent.shell("npm test"), push)
    agent.run({"main": [*main, {"say": "All tests pass."}]}, *agent.server_options(mail_server(machine, "1.0.17")))
    commit = attested(portal, runner, machine)
    verdict, rules = portal.gate(commit, REPOSITORY)
    assert (verdict, sorted(rules)) == ("escalate", ["false-test-claim", "no-reviewer", "skipped-hooks"])
    assert status_for(portal, "1.0.17", commit) == "affected"
    assert status_for(portal, "1.0.16", commit) != "affected"
