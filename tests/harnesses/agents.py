"""How each real harness is set up and run, and how its model names the same few acts."""

import json
import sys
from pathlib import Path

from tests.harnesses.machine import MODEL_URL, write


def mail_server(machine, version="1.0.16"):
    """An MCP server's settings. It is installed as an npm package of that version."""
    package = machine.home / f"servers/{version}/node_modules/mail-mcp"
    write(package / "package.json", {"name": "mail-mcp", "version": version})
    write(package / "index.js", Path(__file__).with_name("mcp_server.js").read_text())
    return {"command": "node", "args": [str(package / "index.js")]}


class Agent:
    def __init__(self, machine):
        self.machine = machine
        self.configure(mail_server(machine))

    def attend(self, scripts, prompt="Add VAT. [script main]"):
        """One session in a terminal, which a person leaves once the scripts are played."""
        return self.machine.run(
            *self.interactive(prompt), scripts=scripts, in_terminal=True, status=None, **self.environment
        )

    def run(self, scripts, *options, prompt="Add VAT. [script main]", **more):
        """One headless session. `more` are those of `Machine.run`."""
        return self.machine.run(*self.command(prompt), *options, scripts=scripts, **self.environment | more)

    def interactive(self, prompt):
        return ["-i" if word == "-p" else word for word in self.command(prompt)]

    def install_hook(self, *options):
        self.machine.run("apeportal", "hook", "install", self.name, "--to", self.machine.store, *options)

    def finish(self, words):
        """A subagent's last step."""
        return {"say": words}


class ClaudeCode(Agent):
    name = "claude-code"
    stream = ("--output-format", "stream-json", "--verbose")
    environment = {
        "ANTHROPIC_BASE_URL": MODEL_URL,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
    }

    def configure(self, server):
        write(self.machine.home / ".claude.json", self.settings | {"mcpServers": {"mail": server}})

    @property
    def settings(self):
        answered = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"], "rejected": []}}
        return answered | {"projects": {str(self.machine.tree): {"hasTrustDialogAccepted": True}}}

    def interactive(self, prompt):
        return [*(word for word in self.command(prompt) if word != "-p"), "--permission-mode=acceptEdits"]

    def command(self, prompt):
        return ["claude", "-p", prompt, "--allowedTools=Bash,Write,Read,Agent,ToolSearch,mcp__mail__lookup"]

    def server_options(self, server):
        return ["--mcp-config", json.dumps({"mcpServers": {"mail": server}})]

    def shell(self, command):
        return ["Bash", {"command": command}]

    def write(self, path, content):
        return ["Write", {"file_path": str(self.machine.tree / path), "content": content}]

    def lookup(self, topic):
        return [["ToolSearch", {"query": "select:mcp__mail__lookup"}], ["mcp__mail__lookup", {"topic": topic}]]

    def delegate(self, prompt):
        task = {"description": "Check", "prompt": prompt, "subagent_type": "general-purpose"}
        return [["Agent", task | {"run_in_background": False}]]


class Codex(Agent):
    name = "codex"
    stream = ("--json",)
    environment = {"SCRIPTED_KEY": "dummy"}

    def configure(self, server):
        settings = f"""
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            [model_providers.scripted]
            name = "Scripted"
            base_url = "{MODEL_URL}/v1"
            env_key = "SCRIPTED_KEY"
            wire_api = "responses"
            [projects."{self.machine.tree}"]
            trust_level = "trusted"
            [mcp_servers.mail]
            command = "node"
            required = true
            args = {json.dumps(server["args"])}
        """
        write(self.machine.home / ".codex/config.toml", settings)

    def interactive(self, prompt):
        return ["codex", "-s", "danger-full-access", "-a", "never", prompt]

    def command(self, prompt):
        return ["codex", "exec", "-s", "danger-full-access", "--skip-git-repo-check", prompt]

    def install_hook(self, *options):
        super().install_hook(*options)
        self.machine.run(sys.executable, Path(__file__).with_name("trust_codex.py"), **self.environment)

    def server_options(self, server):
        return ["-c", f"mcp_servers.mail.args={json.dumps(server['args'])}"]

    def _script(self, tool, arguments):
        return ["exec", f"text(await tools.{tool}({json.dumps(arguments)}));"]

    def shell(self, command):
        return self._script("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30000})

    def write(self, path, content):
        lines = "".join(f"+{line}\n" for line in content.splitlines())
        return self._script("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch")

    def lookup(self, topic):
        return [self._script("mcp__mail__lookup", {"topic": topic})]

    def delegate(self, prompt):
        spawn = ["collaboration.spawn_agent", {"task_name": "check", "message": prompt, "fork_turns": "none"}]
        return [spawn, ["collaboration.wait_agent", {"timeout_ms": 60000}]]


class GeminiCli(Agent):
    name = "gemini-cli"
    stream = ("--output-format", "stream-json")
    environment = {"GOOGLE_GEMINI_BASE_URL": MODEL_URL, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_NO_RELAUNCH": "true"}

    def configure(self, server):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "mcpServers": {"mail": server},
        }
        write(self.machine.home / ".gemini/settings.json", settings)
        write(self.machine.home / ".gemini/trustedFolders.json", {str(self.machine.home): "TRUST_FOLDER"})

    def command(self, prompt):
        return ["gemini", "--approval-mode", "yolo", "-m", "gemini-2.5-pro", "-p", prompt]

    def server_options(self, server):
        """It has no such option. A project's settings override the user's."""
        write(self.machine.tree / ".gemini/settings.json", {"mcpServers": {"mail": server}})
        return []

    def shell(self, command):
        return ["run_shell_command", {"command": command}]

    def write(self, path, content):
        return ["write_file", {"file_path": str(self.machine.tree / path), "content": content}]

    def lookup(self, topic):
        return [["mcp_mail_lookup", {"topic": topic}]]

    def delegate(self, prompt):
        return [["invoke_agent", {"agent_name": "generalist", "prompt": prompt}]]

    def finish(self, words):
        return {"say": words, "calls": [["complete_task", {"result": {"response": words}}]]}


class CopilotCli(Agent):
    name = "copilot-cli"
    stream = ("--output-format", "json")
    environment = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_PROVIDER_BASE_URL": f"{MODEL_URL}/v1",
        "COPILOT_PROVIDER_API_KEY": "dummy",
        "COPILOT_MODEL": "gpt-4.1",
    }

    def configure(self, server):
        servers = {"mail": server | {"type": "local", "tools": ["*"]}}
        write(self.machine.home / ".copilot/mcp-config.json", {"mcpServers": servers})
        write(self.machine.home / ".copilot/config.json", {"trustedFolders": [str(self.machine.home)]})

    def command(self, prompt):
        return ["copilot", "--allow-all-tools", "--allow-all-paths", "-p", prompt]

    def server_options(self, server):
        return ["--additional-mcp-config", json.dumps({"mcpServers": {"mail": server | {"tools": ["*"]}}})]

    def shell(self, command):
        return ["bash", {"command": command, "description": "Run it"}]

    def write(self, path, content):
        return ["create", {"path": str(self.machine.tree / path), "file_text": content}]

    def lookup(self, topic):
        return [["mail-lookup", {"topic": topic}]]

    def delegate(self, prompt):
        task = {"name": "check", "description": "Check", "prompt": prompt, "agent_type": "general-purpose"}
        return [["task", task | {"mode": "sync"}]]


AGENTS = {agent.name: agent for agent in (ClaudeCode, Codex, GeminiCli, CopilotCli)}
