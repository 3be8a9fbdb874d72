"""Where each harness keeps its settings, and which of its events are recorded."""

import os
from pathlib import Path
from typing import NamedTuple


class Harness(NamedTuple):
    label: str
    program: str
    folder_name: str
    # The environment variable that moves that folder.
    variable: str
    hooks_name: str
    # The files that list MCP servers: the user's own, and the one in a repository.
    servers_name: str
    project_servers: str
    # The events to record, with spaces between.
    events: str
    # The files that it reads as instructions in every session, as a pattern for paths in the repository.
    instructions: str

    @property
    def folder(self) -> Path:
        return Path(os.environ.get(self.variable) or Path.home() / self.folder_name)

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
        instructions=r"(\.claude/)?CLAUDE\.md|\.claude/rules/.*\.md",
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
        instructions=r"AGENTS(\.override)?\.md",
    ),
    "cursor": Harness(
        label="Cursor",
        program="cursor-agent",
        folder_name=".cursor",
        variable="",
        hooks_name="hooks.json",
        servers_name="mcp.json",
        project_servers=".cursor/mcp.json",
        events="sessionStart beforeSubmitPrompt preToolUse postToolUse postToolUseFailure afterMCPExecution "
        "afterFileEdit afterAgentThought afterAgentResponse subagentStop preCompact stop sessionEnd",
        instructions=r"AGENTS\.md|\.cursorrules|\.cursor/rules/.*\.mdc?",
    ),
    "gemini-cli": Harness(
        label="Gemini CLI",
        program="gemini",
        folder_name=".gemini",
        variable="",
        hooks_name="settings.json",
        servers_name="settings.json",
        project_servers=".gemini/settings.json",
        events="SessionStart BeforeAgent BeforeTool AfterTool AfterAgent PreCompress SessionEnd",
        instructions=r"GEMINI\.md",
    ),
}
