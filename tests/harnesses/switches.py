"""Settings that do or do not keep a harness from running our hook. `doctor` and the real harnesses are held to them."""

import json
from pathlib import Path
from typing import NamedTuple


class Switch(NamedTuple):
    harness: str
    # By path, JSON to merge into a file or text to put at its top. ~ is the home, and . the working tree.
    files: dict
    # Words of the remedy, or "" if the hook runs.
    remedy: str
    is_managed: bool = False
    environment: dict = {}


OFF = {"disableAllHooks": True}
CLAUDE_POLICY = "/etc/claude-code/managed-settings.json"
CODEX_OFF = "features.hooks = false\n"
GEMINI_OFF = {"hooksConfig": {"enabled": False}}
SWITCHES = {
    "claude": Switch("claude-code", {}, ""),
    "claude off": Switch("claude-code", {"~/.claude/settings.json": OFF}, "disableAllHooks"),
    "claude off in the project": Switch("claude-code", {"./.claude/settings.local.json": OFF}, "settings.local.json"),
    "claude on again in the project": Switch(
        "claude-code", {"~/.claude/settings.json": OFF, "./.claude/settings.json": {"disableAllHooks": False}}, "Remove"
    ),
    "claude managed only": Switch("claude-code", {CLAUDE_POLICY: {"allowManagedHooksOnly": True}}, "fleet install"),
    "claude managed only, by a drop-in": Switch(
        "claude-code", {"/etc/claude-code/managed-settings.d/a.json": {"allowManagedHooksOnly": True}}, "a.json"
    ),
    "claude managed only, said by a user": Switch(
        "claude-code", {"~/.claude/settings.json": {"allowManagedHooksOnly": True}}, ""
    ),
    "claude plugins only": Switch(
        "claude-code", {CLAUDE_POLICY: {"strictPluginOnlyCustomization": ["hooks"]}}, "strict"
    ),
    "claude bare": Switch("claude-code", {}, "CLAUDE_CODE_SIMPLE", environment={"CLAUDE_CODE_SIMPLE": "1"}),
    "claude safe": Switch("claude-code", {}, "CLAUDE_CODE_SAFE_MODE", environment={"CLAUDE_CODE_SAFE_MODE": "1"}),
    "claude fleet, off by a user": Switch("claude-code", {"~/.claude/settings.json": OFF}, "", True),
    "claude fleet, managed only": Switch("claude-code", {CLAUDE_POLICY: {"allowManagedHooksOnly": True}}, "", True),
    "claude fleet, off by policy": Switch("claude-code", {CLAUDE_POLICY: OFF}, "disableAllHooks", True),
    "claude fleet, bare": Switch("claude-code", {}, "", True, {"CLAUDE_CODE_SIMPLE": "1"}),
    "claude fleet, safe": Switch("claude-code", {}, "", True, {"CLAUDE_CODE_SAFE_MODE": "1"}),
    "codex": Switch("codex", {}, ""),
    "codex off": Switch("codex", {"~/.codex/config.toml": CODEX_OFF}, "hooks = true"),
    "codex off by its earlier name": Switch(
        "codex", {"~/.codex/config.toml": "features.codex_hooks = false\n"}, "true"
    ),
    "codex off for the machine": Switch("codex", {"/etc/codex/config.toml": CODEX_OFF}, "etc/codex/config.toml"),
    "codex managed only": Switch(
        "codex", {"/etc/codex/requirements.toml": "allow_managed_hooks_only = true\n"}, "fleet"
    ),
    "codex fleet, off by a user": Switch("codex", {"~/.codex/config.toml": CODEX_OFF}, "", True),
    "codex fleet, managed only": Switch(
        "codex", {"/etc/codex/requirements.toml": "allow_managed_hooks_only = true\n"}, "", True
    ),
    "copilot": Switch("copilot-cli", {}, ""),
    "copilot off by a user, to no effect": Switch("copilot-cli", {"~/.copilot/settings.json": OFF}, ""),
    "copilot off in the hook's file": Switch(
        "copilot-cli", {"~/.copilot/hooks/apeportal.json": OFF}, "disableAllHooks"
    ),
    "copilot off in the project": Switch("copilot-cli", {"./.github/copilot/settings.json": OFF}, "disableAllHooks"),
    "copilot off in Claude Code's project file": Switch(
        "copilot-cli", {"./.claude/settings.json": OFF}, "disableAllHooks"
    ),
    "copilot fleet, off in the project": Switch("copilot-cli", {"./.github/copilot/settings.json": OFF}, "", True),
    "gemini": Switch("gemini-cli", {}, ""),
    "gemini off": Switch("gemini-cli", {"~/.gemini/settings.json": GEMINI_OFF}, "hooksConfig.enabled"),
    "gemini off in the project": Switch("gemini-cli", {"./.gemini/settings.json": GEMINI_OFF}, "hooksConfig.enabled"),
    "gemini untrusted": Switch("gemini-cli", {"~/.gemini/trustedFolders.json": {"{tree}": "DO_NOT_TRUST"}}, "trust"),
    "gemini fleet, off by a user": Switch("gemini-cli", {"~/.gemini/settings.json": GEMINI_OFF}, "", True),
    "gemini fleet, untrusted": Switch(
        "gemini-cli", {"~/.gemini/trustedFolders.json": {"{tree}": "DO_NOT_TRUST"}}, "trust", True
    ),
}


def throw(switch, *, home, tree, root):
    for name, content in switch.files.items():
        start, _, rest = name.partition("/")
        path = Path({"~": home, ".": tree, "": root}[start], rest)
        path.parent.mkdir(parents=True, exist_ok=True)
        before = path.read_text() if path.exists() else ""
        if isinstance(content, str):
            path.write_text(content + before)
        else:
            path.write_text(json.dumps(json.loads(before or "{}") | content).replace("{tree}", str(tree)))
