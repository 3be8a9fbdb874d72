"""Where each harness keeps its settings, and which of its events are recorded."""

import os
from pathlib import Path
from typing import NamedTuple


class Harness(NamedTuple):
    label: str
    program: str
    folder_name: str
    # The environment variable that moves that folder. One that ends in CLI_HOME stands for the folder above it.
    variable: str
    hooks_name: str
    # The files that list MCP servers: the user's own, and the one in a repository.
    servers_name: str
    project_servers: str
    # The events to record, with spaces between.
    events: str
    # The files that it reads as instructions, as a pattern for paths in the repository.
    instructions: str
    # Whether `@path` in such a file brings in another.
    has_imports: bool = False
    # Words on its command line, with spaces between. It runs with no person:
    headless_options: str = "-p --prompt"
    # An editor drives it:
    editor_options: str = "--acp --experimental-acp"
    # It takes MCP servers from places that the collector does not read:
    other_servers_options: str = ""

    @property
    def folder(self) -> Path:
        moved = os.environ.get(self.variable)
        if moved and not self.variable.endswith("CLI_HOME"):
            return Path(moved)
        return Path(moved or Path.home()) / self.folder_name

    @property
    def hooks_file(self) -> Path:
        return self.folder / self.hooks_name

    @property
    def personal_servers(self) -> Path:
        beside_folder = self.servers_name.startswith(".") and not os.environ.get(self.variable)
        return (Path.home() if beside_folder else self.folder) / self.servers_name


HARNESSES = {
    "claude-code": Harness(
        label="Claude Code",
        program="claude",
        folder_name=".claude",
        variable="CLAUDE_CONFIG_DIR",
        hooks_name="settings.json",
        servers_name=".claude.json",
        project_servers=".mcp.json",
        events="SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure SubagentStart SubagentStop "
        "PreCompact Stop SessionEnd",
        instructions=r"(.*/)?(CLAUDE(\.local)?\.md|\.claude/rules/.*\.md)",
        has_imports=True,
        headless_options="-p --print",
        editor_options="--permission-prompt-tool",
        other_servers_options="--settings --setting-sources",
    ),
    "codex": Harness(
        label="Codex",
        program="codex",
        folder_name=".codex",
        variable="CODEX_HOME",
        hooks_name="hooks.json",
        servers_name="config.toml",
        project_servers=".codex/config.toml",
        events="SessionStart UserPromptSubmit PreToolUse PostToolUse SubagentStart SubagentStop PreCompact "
        "Stop SessionEnd",
        instructions=r"(.*/)?AGENTS(\.override)?\.md",
        headless_options="exec e review",
        editor_options="app-server",
        other_servers_options="-p --profile --ignore-user-config",
    ),
    "copilot-cli": Harness(
        label="Copilot CLI",
        program="copilot",
        folder_name=".copilot",
        variable="COPILOT_HOME",
        hooks_name="hooks/apeportal.json",
        servers_name="mcp-config.json",
        project_servers=".mcp.json",
        # Events that are named like Claude Code's get payloads like its own.
        events="SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure SubagentStop PreCompact "
        "Stop SessionEnd",
        instructions=r"(.*/)?(AGENTS|CLAUDE|GEMINI)\.md|\.github/(copilot-|instructions/.*\.)instructions\.md",
        has_imports=True,
        other_servers_options="--config-dir --agent",
    ),
    "cursor": Harness(
        label="Cursor",
        program="cursor-agent",
        folder_name=".cursor",
        variable="",
        hooks_name="hooks.json",
        servers_name="mcp.json",
        project_servers=".cursor/mcp.json",
        # Not preToolUse, which asks for a permission: silence can refuse the call, and an answer would decide it.
        events="sessionStart beforeSubmitPrompt postToolUse postToolUseFailure afterMCPExecution "
        "afterFileEdit afterAgentThought afterAgentResponse subagentStop preCompact stop sessionEnd",
        instructions=r"(.*/)?(AGENTS\.md|\.cursor/rules/.*\.mdc?)|CLAUDE\.md|\.cursorrules",
        headless_options="-p --print",
    ),
    "gemini-cli": Harness(
        label="Gemini CLI",
        program="gemini",
        folder_name=".gemini",
        variable="GEMINI_CLI_HOME",
        hooks_name="settings.json",
        servers_name="settings.json",
        project_servers=".gemini/settings.json",
        events="SessionStart BeforeAgent BeforeTool AfterTool AfterAgent PreCompress SessionEnd",
        instructions=r"(.*/)?GEMINI\.md",
        has_imports=True,
    ),
}
