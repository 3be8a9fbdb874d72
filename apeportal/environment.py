"""Every environment variable that apeportal reads.

settings.py takes its defaults and checks from this table, and `apeportal reference settings` prints it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variable:
    name: str
    help: str
    default: str = ""
    # What an unset variable means, where that is not one fixed value.
    default_in_words: str = ""
    # What a value must match, and how an error says so.
    pattern: str = "(?s).*"
    expected: str = ""


def _number(name: str, default: int, help: str) -> Variable:
    return Variable(name, help, str(default), pattern="[1-9][0-9]*", expected="a whole number above zero")


PORTAL = (
    Variable(
        "APEPORTAL_HOME",
        "The data folder. If it is set, the collector keeps its state there too, in `collector`.",
        default_in_words="`~/.local/share/apeportal`",
    ),
    Variable(
        "APEPORTAL_URL",
        "The public address. `https://` turns on secure cookies, redirects, and HSTS for that host. "
        "Passkeys are bound to its host. `doctor` asks this portal, and a CI job with no key has it sign.",
        default_in_words="`http://localhost:PORT`",
        pattern="https?://[^/]+/?",
        expected="an address with no path, such as https://portal.example.com",
    ),
    Variable(
        "APEPORTAL_SECRET",
        "The root secret. It signs browser sessions, seals the ledger, and encrypts signing keys, credentials and "
        "backups. Keep a copy.",
        default_in_words="`secret` in the data folder",
    ),
    Variable("APEPORTAL_HSM_PIN", "The user PIN of the HSM with the portal's key. `PYKCS11LIB` names its library."),
    Variable(
        "DATABASE_URL",
        "PostgreSQL, as a `postgres://` URL. Version 18 is tested.",
        default_in_words="embedded",
        pattern="postgres(ql)?://.+",
        expected="a postgres:// URL",
    ),
    Variable(
        "CELERY_BROKER_URL",
        "A Redis URL, for the queue of jobs.",
        default="pgmq://localhost",
        default_in_words="a queue in the database",
        pattern=".+://.*",
        expected="a URL, such as redis://HOST",
    ),
    Variable(
        "APEPORTAL_LOG_STORE",
        "An absolute path, or `s3://BUCKET/PREFIX` with the usual `AWS_*` variables.",
        default_in_words="`logs` in the data folder",
        pattern="(/|file:///|s3://).+",
        expected="an absolute path or s3://BUCKET",
    ),
    Variable(
        "APEPORTAL_PREDICATE_TYPES",
        "More predicate types to read as APE, with commas between. Run `apeportal reindex` after a change.",
    ),
    _number("APEPORTAL_SYNC_SECONDS", 60, "The time between syncs of each registry."),
    _number(
        "APEPORTAL_PART_SIZE", 1000, "With `DATABASE_URL`: the files or logs in each part of a job that workers share."
    ),
    _number("APEPORTAL_WEB_WORKERS", 2, "How many processes the web server has."),
    _number(
        "APEPORTAL_CLIENT_SECONDS",
        30,
        "How long a client may take over its headers, or stall. Past that it gets 408, or the connection is closed.",
    ),
    _number(
        "APEPORTAL_CALLS_PER_MINUTE",
        60_000,
        "API calls for each token, in each web process. Past that it gets 429, with `Retry-After`.",
    ),
    Variable(
        "APEPORTAL_LOG_FORMAT",
        "The format of the server's own messages: `text`, or `json` for one object a line.",
        default="text",
        pattern="text|json",
        expected="text or json",
    ),
)
SINGLE_SIGN_ON = (
    Variable(
        "APEPORTAL_OIDC_URL",
        "The OpenID Connect provider, such as `https://login.example.com/realms/staff`. "
        "Register `APEPORTAL_URL/accounts/oidc/sso/login/callback/` with it.",
    ),
    Variable(
        "APEPORTAL_OIDC_CLIENT_ID",
        "The portal's id at the provider. Required with `APEPORTAL_OIDC_URL`.",
        pattern=".+",
        expected="set with APEPORTAL_OIDC_URL",
    ),
    Variable(
        "APEPORTAL_OIDC_CLIENT_SECRET",
        "The portal's secret at the provider. Required with `APEPORTAL_OIDC_URL`.",
        pattern=".+",
        expected="set with APEPORTAL_OIDC_URL",
    ),
    Variable(
        "APEPORTAL_OIDC_ROLES",
        "For each group, a list of `ROLE` or `WORKSPACE:ROLE`. An empty role admits them with none. "
        'For example: `{"security": ["auditor", "payments:admin"], "developers": ["default:"]}`.',
        default="{}",
    ),
    Variable("APEPORTAL_OIDC_GROUPS_CLAIM", "The claim that lists a person's groups.", default="groups"),
    Variable("APEPORTAL_OIDC_SCOPES", "The scopes to ask for, with spaces between.", default="openid profile email"),
    _number("APEPORTAL_OIDC_TOKEN_DAYS", 30, "How long a person's tokens work after their last sign-in."),
)
COMMANDS = (
    Variable("APEPORTAL_TO", "The registry or portal for `attest` and `hook install`, in place of `--to`."),
    Variable("APEPORTAL_TOKEN", "An API token: for `gate --url`, for `doctor`, and for uploads to a portal."),
    Variable("APEPORTAL_SIGNING_KEY", "The PEM text of the key with which `attest` signs, in place of `--key`."),
    Variable("APEPORTAL_ID_TOKEN", "A GitLab job's OIDC token, in place of those two. Its audience is the portal."),
    Variable("ACTIONS_ID_TOKEN_REQUEST_URL", "Set by GitHub, with `id-token: write`: where a job gets its OIDC token."),
    Variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "Set by GitHub: the job's credential for that."),
    Variable("APEPORTAL_REGISTRY_USER", "A registry's user name or S3 access key id. A token needs none."),
    Variable("APEPORTAL_REGISTRY_SECRET", "A registry's password, secret key or token."),
    Variable("APEPORTAL_FORGE_TOKEN", "A GitHub or GitLab token that reads pull requests, for `ci`."),
    Variable("APEPORTAL_WEBHOOK_AUTH", "The Authorization header that a receiver needs, for `webhook add`."),
    Variable("APEPORTAL_EVALUATOR_KEY", "The evaluator's API key, for `evaluator set` and `calibrate`."),
    Variable(
        "XDG_STATE_HOME",
        "Without `APEPORTAL_HOME`, the collector keeps its state in `apeportal` in this folder.",
        default_in_words="`~/.local/state`",
    ),
    Variable("CLAUDE_CONFIG_DIR", "Where `hook install` finds Claude Code's settings.", default_in_words="`~/.claude`"),
    Variable("CODEX_HOME", "Where `hook install` finds Codex's settings.", default_in_words="`~/.codex`"),
    Variable(
        "APEPORTAL_SYSTEM_ROOT", "Where `fleet`, hooks and `doctor` find managed settings.", default_in_words="`/`"
    ),
    Variable("COPILOT_HOME", "Where `hook install` finds Copilot CLI's settings.", default_in_words="`~/.copilot`"),
    Variable("GEMINI_CLI_HOME", "The folder that holds Gemini CLI's `.gemini`.", default_in_words="`~`"),
    Variable("CLAUDE_CODE_SESSION_ATTENDED", "Set by Claude Code, for its hooks: whether a person is there."),
    Variable("COPILOT_CLI_RESOLVED_DIST_DIR", "Set by Copilot CLI, for its hooks: where the running version is."),
    Variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "Where `doctor` finds Gemini CLI's system settings."),
    Variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", "Where `doctor` finds Gemini CLI's system defaults."),
    Variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH", "Where `doctor` finds the folders that Gemini CLI trusts."),
    Variable("GEMINI_CLI_TRUST_WORKSPACE", "Tells `doctor`, like Gemini CLI, whether this folder is trusted."),
    Variable("GEMINI_RESTRICTED_MODE", "Tells `doctor`, like Gemini CLI, that no folder is trusted."),
)

SECTIONS = {"The portal": PORTAL, "Single sign-on": SINGLE_SIGN_ON, "Commands and the collector": COMMANDS}
VARIABLES = {variable.name: variable for variable in (*PORTAL, *SINGLE_SIGN_ON, *COMMANDS)}
