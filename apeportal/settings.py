"""Django settings. `apeportal reference settings` lists the environment variables."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django.forms
import environ
import msgspec
from csp.constants import NONE, SELF
from psycopg.conninfo import make_conninfo

from apeportal.core.home import home, is_database_embedded, remembered_address, socket_folder
from apeportal.environment import VARIABLES
from apeportal.errors import Invalid
from apeportal.storage.secrets import root_secret

env = environ.Env()


def read(name: str, default: str = "") -> str:
    """Checks a variable against its entry in apeportal/environment.py. An empty one counts as unset."""
    variable = VARIABLES[name]
    value = env.str(name, "") or default or variable.default
    if not re.fullmatch(variable.pattern, value):
        raise Invalid(f"{name} must be {variable.expected}.")  # never the value, which may hold a password
    return value


PACKAGE = Path(__file__).parent
# A wheel holds templates and static files inside the package; a checkout holds them beside it.
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent
HOME = home()

SECRET_KEY = root_secret(HOME)
DEBUG = False
PUBLIC_URL = read("APEPORTAL_URL", remembered_address() or "http://localhost:8000").rstrip("/")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", urlsplit(PUBLIC_URL).hostname]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https:"):  # TLS ends at one proxy in front, which sets X-Forwarded-Proto and -For
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_HSTS_SECONDS = 365 * 24 * 60 * 60
    # HSTS is for this host only. Its subdomains, and browsers' preload lists, are not the portal's to decide.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_REDIRECT_EXEMPT = ["^healthz$"]
    ALLAUTH_TRUSTED_PROXY_COUNT = 1
CALLS_PER_MINUTE = int(read("APEPORTAL_CALLS_PER_MINUTE"))
read("APEPORTAL_CLIENT_SECONDS")  # only checked here: the web server reads it before Django is loaded
SESSION_COOKIE_AGE = 12 * 60 * 60

# Predicate types, beyond those of the APE specification, to read as process or alignment evidence.
APE_PREDICATE_TYPES = tuple(filter(None, read("APEPORTAL_PREDICATE_TYPES").split(",")))
SYNC_SECONDS = int(read("APEPORTAL_SYNC_SECONDS"))
# How many files or logs a worker takes at a time from an import, a search or an erasure.
PART_SIZE = int(read("APEPORTAL_PART_SIZE"))

INSTALLED_APPS = [
    "apeportal.workspaces",
    "apeportal.web",
    "apeportal.trail",
    "apeportal.accounts",
    "apeportal.jobs",
    "apeportal.notices",
    "evidence.records",
    "evidence.sync",
    "evidence.explorer",
    "evidence.attribution",
    "evidence.runtime",
    "evidence.releases",
    "evidence.impact",
    "evidence.exposure",
    "reviews.assessments",
    "reviews.gate",
    "reviews.desk",
    "reviews.retention",
    "reviews.reports",
    "reviews.shipping",
    "reviews.siem",
    "reviews.operations",
    "reviews.overview",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "django_htmx",
    "pgtrigger",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "apeportal.web.pages.refuse_nul",
    "apeportal.web.endpoints.call_api_directly",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "apeportal.accounts.authentication.choose_workspace",
    "apeportal.accounts.authentication.require_own_password",
    "apeportal.web.submissions.once_per_submission",
]
ROOT_URLCONF = "apeportal.urls"
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates", Path(django.forms.__file__).parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": [
                "apeportal.web.templatetags.portal",
                "django.contrib.humanize.templatetags.humanize",
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]

EMBEDDED_DATABASE = is_database_embedded()
database: dict[str, Any]
if EMBEDDED_DATABASE:
    database = {"NAME": "postgres", "USER": "postgres", "HOST": str(socket_folder()), "PORT": 5432}
else:
    database = env.db_url_config(read("DATABASE_URL"))
DATABASES = {
    "default": database
    | {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": not EMBEDDED_DATABASE}
}
# Django turns prepared statements off. This threshold prepares only those that ask for it.
DATABASES["default"]["OPTIONS"] = database.get("OPTIONS", {}) | {"prepare_threshold": 10**9}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
CACHES = {
    # Shared between processes, so that limits on guessing hold across them.
    "default": {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "cache"},
    "process": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 3000}},
}

LOG_STORE = read("APEPORTAL_LOG_STORE", str(HOME / "logs"))
logs = {"BACKEND": "apeportal.storage.store.FolderStorage", "OPTIONS": {"location": LOG_STORE.removeprefix("file://")}}
if LOG_STORE.startswith("s3://"):
    from botocore.config import Config

    from evidence.registries.s3 import NO_UNASKED_CHECKSUMS

    bucket, _, prefix = LOG_STORE.removeprefix("s3://").partition("/")
    options = {"bucket_name": bucket, "location": prefix, "client_config": Config(**NO_UNASKED_CHECKSUMS)}
    logs = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}
STORAGES = {
    "logs": logs,
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True
# Uploads stay in memory: a temporary file would be a copy of a log that erasure cannot find.
FILE_UPLOAD_HANDLERS = ["django.core.files.uploadhandler.MemoryFileUploadHandler"]
DATA_UPLOAD_MAX_MEMORY_SIZE = FILE_UPLOAD_MAX_MEMORY_SIZE = 320 * 2**20
DATA_UPLOAD_MAX_NUMBER_FILES = 1000

CELERY_BROKER_URL = read("CELERY_BROKER_URL")
if CELERY_BROKER_URL == "pgmq://localhost":
    connection = {name: database.get(name.upper()) or None for name in ("user", "password", "host", "port")}
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "init_extension": False,
        "conn_string": make_conninfo(**connection | database.get("OPTIONS", {}), dbname=database["NAME"]),
        # A long poll holds a lock on the queue, for which a sender's first message on each connection would wait.
        "wait_time_seconds": 0,
        "polling_interval": 0.05,
        "pool_size": 2,
    }
CELERY_BROKER_POOL_LIMIT = 3
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BROKER_CONNECTION_MAX_RETRIES = None

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
    {"NAME": "apeportal.accounts.actions.NotIssuedValidator"},
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "home"
ACCOUNT_ADAPTER = "apeportal.accounts.authentication.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_LOGIN_METHODS = {"username", "email"}
ACCOUNT_SIGNUP_FIELDS = ["username*", "email*", "password1*"]
ACCOUNT_SESSION_REMEMBER = True
MFA_SUPPORTED_TYPES = ["webauthn", "totp", "recovery_codes"]
MFA_PASSKEY_LOGIN_ENABLED = True
MFA_FORMS = {"add_webauthn": "apeportal.accounts.forms.AddPasskeyForm"}
MFA_ALLOW_UNVERIFIED_EMAIL = True

OIDC_URL = read("APEPORTAL_OIDC_URL")
OIDC_GROUPS_CLAIM = read("APEPORTAL_OIDC_GROUPS_CLAIM")
OIDC_TOKEN_DAYS = int(read("APEPORTAL_OIDC_TOKEN_DAYS"))
try:
    OIDC_ROLES = msgspec.json.decode(read("APEPORTAL_OIDC_ROLES"), type=dict[str, list[str]])
except msgspec.DecodeError as error:
    raise Invalid(
        f"APEPORTAL_OIDC_ROLES must be a JSON object that gives each group a list of roles: {error}."
    ) from None
if OIDC_URL:
    INSTALLED_APPS += ["allauth.socialaccount", "allauth.socialaccount.providers.openid_connect"]
    SOCIALACCOUNT_ADAPTER = "apeportal.accounts.oidc.OidcAdapter"
    oidc_client = {
        "provider_id": "sso",
        "name": "single sign-on",
        "client_id": read("APEPORTAL_OIDC_CLIENT_ID"),
        "secret": read("APEPORTAL_OIDC_CLIENT_SECRET"),
        "settings": {
            "server_url": OIDC_URL.rstrip("/"),
            "oauth_pkce_enabled": True,
            "scope": read("APEPORTAL_OIDC_SCOPES").split(),
        },
    }
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [oidc_client]}}

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [SELF],
        "object-src": [NONE],
        "base-uri": [NONE],
        "frame-ancestors": [NONE],
    }
}
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["apeportal.accounts.authentication.TokenAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["apeportal.web.json.Parser"],
    "DEFAULT_RENDERER_CLASSES": ["apeportal.web.json.Renderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "apeportal.web.json.AlwaysJson",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "apeportal.web.endpoints.explain",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "apeportal",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    # Choices stay inline: many fields are called `kind` or `state`, and shared names for them would collide.
    "POSTPROCESSING_HOOKS": [],
    "SECURITY": [{"token": []}],
    "APPEND_COMPONENTS": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    "AUTHENTICATION_WHITELIST": [],
}

USE_I18N = False
TIME_ZONE = "UTC"
log_format = read("APEPORTAL_LOG_FORMAT")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"class": "apeportal.core.logs.Plain", "format": "%(asctime)s %(levelname)s %(message)s"},
        "json": {"class": "apeportal.core.logs.Json"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": log_format}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}, "apeportal.jobs.parts": {"level": "INFO"}},
}
