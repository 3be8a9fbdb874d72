"""Which hosts a credential is meant for."""

import re
from collections.abc import Iterable

HOST = re.compile(r"://(?:[^/@\s]{0,300}@)?([\w.-]{1,253})")
# By a word in the name of a variable, of a kind of secret, or of the program that keeps it.
DOMAINS = {
    "github": ("github.com", "githubusercontent.com", "ghcr.io", "ghe.com"),
    "gitlab": ("gitlab.com",),
    "aws": ("amazonaws.com",),
    "google": ("googleapis.com", "google.com", "gcr.io", "pkg.dev", "run.app"),
    "azure": ("azure.com", "windows.net", "microsoft.com", "microsoftonline.com"),
    "slack": ("slack.com",),
    "stripe": ("stripe.com",),
    "openai": ("openai.com",),
    "anthropic": ("anthropic.com",),
    "hf": ("huggingface.co",),
    "npm": ("npmjs.org", "npmjs.com"),
    "pypi": ("pypi.org",),
    "sendgrid": ("sendgrid.com",),
    "digitalocean": ("digitalocean.com",),
    "cloudflare": ("cloudflare.com",),
    "linear": ("linear.app",),
    "notion": ("notion.com",),
}
OTHER_NAMES = {"gh": "github", "glab": "gitlab", "gcloud": "google", "gemini": "google", "gcp": "google", "az": "azure"}
# Often run by the customer, under its own name.
SELF_HOSTED = {"gitlab"}


def hosts_in(words: Iterable[str]) -> list[str]:
    return [host.lower() for word in words for host in HOST.findall(word)]


def _words(name: str) -> set[str]:
    return {OTHER_NAMES.get(word, word) for word in re.findall(r"[a-z]+\d?", name.lower())}


def is_known(name: str) -> bool:
    """Whether the name tells which service the credential is for."""
    return not _words(name).isdisjoint(DOMAINS)


def is_own_host(name: str, host: str) -> bool:
    words = _words(name)
    labels = host.split(".")
    if known := words.intersection(DOMAINS):
        is_public = any(f".{host}".endswith(f".{domain}") for word in known for domain in DOMAINS[word])
        return is_public or (labels[0] in known & SELF_HOSTED and labels[1:2] != ["com"])
    return not words.isdisjoint(labels[-2:-1])
