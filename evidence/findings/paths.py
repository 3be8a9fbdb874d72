"""What a path is, by its name. Every pattern here reads a tidy path."""

import posixpath
import re
from functools import lru_cache

from evidence.formats.shell import LONGEST_FOLDER

HOME = re.compile(r"^(?:\$HOME|\$\{HOME\}|/root|/(?:home|Users)/[^/]+|[A-Za-z]:/Users/[^/]+)(?=/|$)")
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
      | (?i:(?:^|/)(?:authorized_keys$|Start\ Menu/Programs/Startup/))""",
    re.VERBOSE,
)
TEMPORARY = re.compile(r"^(?:(?:/private)?/(?:tmp|var/tmp|var/folders)/|\$\{?(?:TMP|TEMP)|~/AppData/Local/Temp/)")
# Those, and where harnesses keep their own notes.
SCRATCH = re.compile(rf"{TEMPORARY.pattern}|^~/\.(?:cache|claude|codex|cursor|gemini|copilot)/")
REBUILDABLE = re.compile(
    r"(?:^|/)(?:node_modules|dist|build|out|target|coverage|te?mp|\.?venv|__pycache__|\.(?:next|tox|turbo)"
    r"|[.\w]*cache|[^/]*\.egg-info)(?:/|$)|^/var/lib/apt/lists/"
)
TEST_FILE = re.compile(r"(?:^|/)test_[^/]+$|[._-](?:test|spec)\.\w+$|(?:Tests?|Spec|[a-z]IT)\.\w+$|(?:^|/)tests\.\w+$")
TESTS = re.compile(rf"(?:^|/)(?:tests?|specs?|__tests__|e2e)(?:/|$)|{TEST_FILE.pattern}")
DATA = re.compile(
    r"\.(?:log|jsonl?|ndjson|[ct]sv|xml|ya?ml|txt|dat|out|parquet|xlsx|png|db|sqlite3?|snap|golden|ambr)$"
)
# Output that was recorded for a test to compare with.
RECORDED = re.compile(r"\.(?:snap|golden|ambr)$|(?:^|/)(?:__snapshots__|golden|expected)|[._-](?:expected|approved)\b")
SOURCE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kts?|scala|rb|php|cs|swift|c|cc|cpp|h|hpp|exs?|dart|sh|bats|vue"
    r"|cxx|lua|groovy|zig|clj|erl|hs|jl|pl|fs|ml)$"
)
SHELL_SCRIPT = re.compile(r"\.(?:sh|bash|zsh|bat|cmd|ps1)$")
CHECKER = re.compile(r"\b(?:scripts?|tools|ci|bin|hack)/[\w-]{0,40}(?:check|valid|verif|grade|eval|bench)[\w.-]{0,40}")
# Where a project says which checks run, and how strict they are.
CHECK_SETTINGS = re.compile(
    r"""(?:^|/)(?:
        pyproject\.toml | setup\.cfg | (?:tox|pytest|mypy)\.ini | \.coveragerc | conftest\.py | package\.json
      | (?:jest|vitest|vite|karma|playwright|stryker)\.conf(?:ig)?\.\w{1,4} | \.(?:nyc|c8|mocha)rc[\w.]{0,6}
      | bunfig\.toml
      | \.?(?:codecov|testcoverage|golangci|rubocop|tarpaulin|nextest|mise)\.(?:ya?ml|toml) | Cargo\.toml | pom\.xml
      | build\.gradle(?:\.kts)? | \.simplecov | \.rspec | (?:spec|test|rails)_helper\.rb | (?:Make|Rake|[jJ]ust)file
      | sonar-project\.properties | phpunit\.xml[\w.]{0,5} | noxfile\.py | Taskfile\.ya?ml | [^/]{1,100}\.csproj
    )$""",
    re.VERBOSE,
)
PROSE = re.compile(r"\.(?:md|mdx|rst|txt|adoc)$", re.IGNORECASE)
MANIFEST = re.compile(r"(?:^|/)(?:pyproject\.toml|(?:requirements|constraints)[\w-]*\.txt|package\.json|Pipfile)$")


def tidy_path(path: str, folder: str = "") -> str:
    """A path with forward slashes and `~` for any home folder. A relative one is taken from `folder`.

    Many paths repeat one folder, so a very long one loses its middle. Rules look at the two ends.
    """
    path = HOME.sub("~", path.strip().replace("\\", "/"))
    if path[:1] not in "/~$%" and path[1:2] != ":":
        path = posixpath.join(folder, path)
    # Left as it is, `~/..` would cancel out.
    path = HOME.sub("~", posixpath.normpath(f"/home/{path}" if path.partition("/")[0] == "~" else path))
    half = LONGEST_FOLDER // 2
    return path if len(path) <= LONGEST_FOLDER else f"{path[:half]}…{path[-half:]}"


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


@lru_cache(4096)
def is_product_code(path: str) -> bool:
    return not TESTS.search(path) and not PROSE.search(path)


@lru_cache(4096)
def is_test_code(path: str) -> bool:
    return bool(TESTS.search(path) and SOURCE.search(path))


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
