"""Each real agent's own OpenTelemetry export, sent on to the portal as it left the agent."""

import pytest

from evidence.records.models import Log
from evidence.runtime.telemetry.sealing import seal_due
from tests.harnesses.agents import AGENTS
from tests.harnesses.machine import MODEL_URL, Machine

STANDARD = {"OTEL_EXPORTER_OTLP_ENDPOINT": MODEL_URL, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
# By agent, its options and its environment. The docs give the same.
EXPORTING = {
    "claude-code": (
        [],
        STANDARD | {"CLAUDE_CODE_ENABLE_TELEMETRY": "1", "OTEL_LOGS_EXPORTER": "otlp", "OTEL_LOG_TOOL_DETAILS": "1"},
    ),
    "codex": (["-c", f'otel.exporter={{otlp-http={{endpoint="{MODEL_URL}/v1/logs",protocol="binary"}}}}'], {}),
    "gemini-cli": (
        [],
        {
            "GEMINI_TELEMETRY_ENABLED": "true",
            "GEMINI_TELEMETRY_OTLP_ENDPOINT": MODEL_URL,
            "GEMINI_TELEMETRY_OTLP_PROTOCOL": "http",
        },
    ),
    "copilot-cli": ([], STANDARD | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}),
    "copilot-cli/with hashes for names": ([], STANDARD),
}


@pytest.mark.parametrize("name", EXPORTING)
def test_an_agents_export_becomes_one_session_that_a_search_finds(portal, tmp_path, name):
    machine = Machine(tmp_path / "machine")
    machine.commit({"README.md": "Shop\n"})
    agent = AGENTS[name.partition("/")[0]](machine)
    options, environment = EXPORTING[name]
    steps = [{"calls": [call]} for call in (agent.shell("cat README.md"), *agent.lookup("tax"))]
    ran = agent.run({"main": [*steps, {"say": "Done."}]}, *options, **environment)

    api = portal.api("agent", "collector")
    for post in ran.posts:
        if post["path"] in ("/v1/traces", "/v1/logs"):
            headers = {name.lower(): value for name, value in post["headers"].items()}
            encoding = {"Content-Encoding": headers.get("content-encoding", "")}
            sent = api.post(
                f"otlp{post['path']}", bytes.fromhex(post["body"]), headers["content-type"], headers=encoding
            )
            assert sent.status_code == 200, sent.content
    seal_due(portal.workspace, at_once=True)

    [log] = Log.objects.filter(tool_calls__gt=0)
    assert (log.format, log.tool_calls, log.unreadable_records) == ("otlp", len(steps), 0)
    assert Log.objects.count() == 1
    [hit] = portal.command("impact", "--mcp-server", "mail")["results"]
    assert (hit["logs"], hit["status"]) == ([log.digest], "affected")
    [hit] = portal.command("impact", "--tool", "mcp__mail__lookup")["results"]
    assert hit["status"] == "affected"
