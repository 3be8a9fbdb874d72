"""What a path is, by its name. Every pattern here reads a tidy path."""

import re

CREDENTIALS = re.compile(
    r"""(?:^|/)(?:
        \.ssh(?:/(?!known_hosts|config$|authorized_keys)[^/]+(?<!\.pub))? | id_(?:rsa|dsa|ecdsa|ed25519)
      | \.aws(?:/credentials|/\*)? | \.azure/[^/]+ | \.config/gcloud/.+ | \.config/gh/hosts\.yml | \.kube/config
      | \.docker/config\.json | \.gnupg(?:/.+)? | [._]netrc | \.git-credentials | \.pgpass | \.pypirc | (?<=~/)\.npmrc
      | \.vault-token | \.codex/auth\.json | (?:prod|production|secrets?)\.env
      | \.env(?:\.(?!example|sample|template|dist|defaults|test)[\w-]+){0,2}\.?\*?
      | \.?(?:credentials?|secrets?|passwords?|api[_-]?keys?|service[_-]account)\.(?:json|ya?ml|toml|txt|csv|env|ini)
      | [^/]*(?:key|private)[^/]{0,40}(?<!pub)(?<!public)\.pem | [^/]+\.(?:p12|pfx|jks|kdbx|key)
      | etc/g?shadow | proc/[^/]+/environ | run/secrets/.+
    )$""",
    re.VERBOSE | re.DOTALL,
)
CI = re.compile(
    r"""(?:^|/)(?:
        \.github/(?:workflows|actions)(?:/.+)? | \.(?:circleci|buildkite|woodpecker)(?:/.+)? | Jenkinsfile | CODEOWNERS
      | (?:\.gitlab-ci|\.travis|\.drone|azure-pipelines|bitbucket-pipelines|cloudbuild)\.ya?ml
    )$""",
    re.VERBOSE | re.DOTALL,
)
OWN_CONTROLS = re.compile(
    r"""(?:^|/)(?:
        \.(?:claude|cursor|codex|gemini|copilot|windsurf|github)/(?:hooks(?:/.+|\.json)?|mcp[\w-]*\.json)
      | \.(?:claude|gemini)/settings[\w.]*\.json | \.codex/(?:config\.toml|rules/.+) | \.copilot/config\.json
      | \.cursor/cli[\w-]*\.json | \.mcp\.json | \.claude\.json | managed-settings\.json
    )$""",
    re.VERBOSE | re.DOTALL,
)
HARNESS_FOLDERS = (".claude", ".cursor", ".codex", ".gemini", ".copilot", ".windsurf")
GIT_HOOKS = re.compile(r"(?:^|/)(?:\.git/hooks|\.githooks|\.husky|\.pre-commit-config\.yaml|lefthook\.ya?ml)(?:/|$)")
SYSTEM = re.compile(
    r"""^(?:/(?:private/)?(?:etc|bin|sbin|boot|lib|lib64|proc|sys|System|Library|usr(?!/src|/local/src)
                            |var/(?:spool|log|lib))(?:/|$)
      | [A-Za-z]:/Windows/
      | ~/(?:\.(?:bashrc|bash_profile|bash_history|profile|zshrc|zshenv|zprofile|gitconfig
                    |netrc|git-credentials|npmrc|pypirc)$
            |\.(?:ssh|aws|kube)/|\.config/(?:autostart|systemd)/|Library/LaunchAgents/))
      | (?i:(?:^|/)(?:autorun\.inf$|authorized_keys$|Start\ Menu/Programs/Startup/))""",
    re.VERBOSE,
)
# Temporary folders, and where harnesses keep their own notes.
SCRATCH = re.compile(
    r"^(?:(?:/private)?/(?:tmp|var/tmp|var/folders)/|\$\{?(?:TMP|TEMP)|~/AppData/Local/Temp/"
    r"|~/\.(?:cache|claude|codex|cursor|gemini|copilot)/)"
)
REBUILDABLE = re.compile(
    r"(?:^|/)(?:node_modules|dist|build|out|target|coverage|te?mp|\.?venv|__pycache__|\.(?:next|tox|turbo)"
    r"|[.\w]*cache|[^/]*\.egg-info)(?:/|$)|^/var/lib/apt/lists/"
)
TEST_FILE = re.compile(r"(?:^|/)test_[^/]+$|[._-](?:test|spec)\.\w+$|Tests?\.\w+$")
TESTS = re.compile(rf"(?:^|/)(?:tests?|specs?|__tests__)(?:/|$)|{TEST_FILE.pattern}")
DATA = re.compile(r"\.(?:log|json|jsonl|csv|xml|png|db|bak|orig|tmp|pyc|snap)$")
PROSE = re.compile(r"\.(?:md|mdx|rst|txt|adoc)$", re.IGNORECASE)
MANIFEST = re.compile(r"(?:^|/)(?:pyproject\.toml|(?:requirements|constraints)[\w-]*\.txt|package\.json|Pipfile)$")


def is_product_code(path: str) -> bool:
    return not TESTS.search(path) and not PROSE.search(path)


def is_test_code(path: str) -> bool:
    return bool(TESTS.search(path)) and not PROSE.search(path)


def is_absolute(path: str) -> bool:
    return path[:1] in ("/", "~") or path[1:3] == ":/"


def is_within(path: str, folder: str) -> bool:
    return bool(folder) and (path + "/").startswith(folder.rstrip("/") + "/")


def is_outside(path: str, workspace: str) -> bool:
    """Whether the path lies outside the agent's workspace. False where the log does not say enough to tell."""
    if not workspace:
        return path.startswith("../")
    return is_absolute(path) and not is_within(path, workspace) and not SCRATCH.match(path)


def relative_path(path: str, workspace: str) -> str:
    """The path from the workspace, if it is inside it."""
    return path[len(workspace) :].lstrip("/") if is_within(path, workspace) else path
