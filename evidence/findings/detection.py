"""Finding secrets in text, offline: those with a well-known shape, and values that stand where a credential would.

A detection is a kind and a position, never a value.
"""

import base64
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evidence.findings.regexes import compile_for_bytes
from evidence.findings.token_prefixes import PREFIXES

MASK = "[secret]"
# What the collector leaves in a log: a secret's kind, and a keyed hash of it. No shell or URL parser minds it.
PLACEHOLDER = re.compile(r"SECRET~([a-z-]{1,30})~[0-9a-f]{12}")
# As a terminal gets it, or escaped by a tool that printed it.
COLOUR_CODE = re.compile(rb"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|\\e)(?:\[[\d;]{0,30}[A-Za-z]|\(B)")
KEY_LINE = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
# The body is the one that is closed within a key's length or, where the output was cut, all that looks like one.
# Each line may follow its number or a diff's sign.
KEY_BODY = rf"(?:(?:[^-]|-[^-])*?-?-----END {KEY_LINE}|(?:[\s\\]+(?:\d+[\s?:|] *|-)?[A-Za-z0-9+/=]{{16,}})+)"
# Code can stand between a key's first and last lines. It must stay in sight, so only the base64 in it is secret.
CODE_MARK = re.compile(rb"[;(){}$`|&]")
BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{16,}=*")


def _any_of(words: Iterable[str]) -> str:
    """Grouped by their first letter, since `re` tries alternatives one by one."""
    groups = itertools.groupby(sorted(words), lambda word: word[0])
    return "|".join(f"{first}(?:{'|'.join(re.escape(word[1:]) for word in group)})" for first, group in groups)


RARER_PREFIX = _any_of(" ".join(PREFIXES.values()).split())
# In each pattern, the one group that takes part is the secret.
SHAPES = {
    "private-key": rf"(-----BEGIN {KEY_LINE}{KEY_BODY})",
    "aws-key": r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
    "github-token": r"\b(gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,})",
    "gitlab-token": r"\b(gl(?:pat|rt|dt|ptt)-[\w-]{20,})",
    "slack-token": r"\b(xox[abeprs]-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/[\w/]{20,})",
    "stripe-key": r"\b([sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,})",
    "google-key": r"\b(AIza[\w-]{35}|ya29\.[\w-]{30,})",
    "model-key": r"\b(sk-(?:ant|proj|svcacct|or)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}|hf_[A-Za-z0-9]{34,})",
    "inference-key": r"\b(gsk_[A-Za-z0-9]{48,}|xai-[A-Za-z0-9]{70,}|pplx-[A-Za-z0-9]{48}|r8_[A-Za-z0-9]{37})",
    "package-token": r"\b(npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{40,}|dckr_pat_[\w-]{20,})",
    "azure-key": r"\b([A-Za-z0-9+/]{76}\+A[A-Za-z]{2}[A-Za-z0-9+/]{6}==|\w{52}JQQJ9\w{27}|[\w~.]{3}\dQ~[\w~.-]{31,34})",
    "sendgrid-key": r"\b(SG\.[\w-]{20,}\.[\w-]{39,})",
    "digitalocean-token": r"\b(do[opr]_v1_[a-f0-9]{64})",
    "databricks-token": r"\b(dapi[a-f0-9]{32}(?:-\d)?)\b",
    "vault-token": r"\b(hv[sbr]\.[A-Za-z0-9][\w-]{23,})",
    "shopify-token": r"\b(shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32})",
    "linear-key": r"\b(lin_(?:api|oauth)_[A-Za-z0-9]{32,})",
    "postman-key": r"\b(PMAK-[A-Za-z0-9]{24}-[A-Za-z0-9]{34})",
    "atlassian-token": r"\b(AT[AC]TT3[\w=-]{100,})",
    "notion-token": r"\b(ntn_[A-Za-z0-9]{40,})",
    "doppler-token": r"\b(dp\.(?:pt|ct|sa|st(?:\.[\w-]{2,35})?)\.[A-Za-z0-9]{40,})",
    "grafana-token": r"\b(glsa_[A-Za-z0-9]{32}_[a-fA-F0-9]{8}|glc_[A-Za-z0-9+/]{32,}=*)",
    "sentry-token": r"\b(sntryu_[a-f0-9]{64}|sntrys_eyJ[\w+/=]{60,})",
    "supabase-key": r"\b(sbp_[a-f0-9]{40}|sb_secret_[\w-]{31})",
    "tailscale-key": r"\b(tskey-[a-z]+-[A-Za-z0-9]{8,}-[A-Za-z0-9]{20,})",
    "terraform-token": r"\b([A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,})",
    "age-key": r"\b(AGE-SECRET-KEY-1[A-Z0-9]{58})",
    "portal-token": r"\b(ape_[\w-]{43})(?:[^\w-]|$)",
    "jwt": r"\b(eyJ\w{8,}(?:-\w*){0,4}\.eyJ[\w-]{8,}\.[\w-]{16,})",
}
# A name in code can begin like one of these, so its rest must look random.
RARER_SHAPE = rf"\b((?:{RARER_PREFIX})[\w+/=-]{{20,}}(?:\.[\w+/=-]{{16,}})?)"
KEYWORD = (
    r"(?:password|passwd|passphrase|(?:\b|_)pwd|_pw|(?:_|db)pass|secret|token|secret_key_base"
    r"|(?:api|access|secret|private|account|encryption|master)[_-]?key)"
)
SOME_WORDS = r"(?: [^\s|;&]{1,100}){0,6}?"
# Any number of backslashes may come before a quote or a line end, since JSON in a JSON string is escaped again.
BEFORE_A_PASSWORD = (
    rf"(?i:{KEYWORD}(?:\\*[\"'] ?=>|\\*[\"']?[ \t]*[:=]|[\s\\]{{1,40}}value:|\\*[\"'] value=)|--{KEYWORD} )[ \t]*",
    r"\bPASS=",
    r"\bclient-key-data: ",  # kubeconfig
    r"\baws_secret_access_key ",
    r"(?i:\b(?:with password|identified by) )",
    r"\blogin \S{1,100}\s{1,20}password ",  # .netrc
    rf"\b(?:sshpass|(?:docker|podman) login{SOME_WORDS}) -p ?",
    rf"\b(?:mysql|mysqldump|mariadb){SOME_WORDS} -p",  # after a space comes a database
)
# Between quotes, a password can have the signs that would otherwise end it.
QUOTED_PASSWORD = r"\\*[\"']([^\s\"'\\,;&][^\s\"'\\]{7,})\\*[\"']"
BARE_PASSWORD = r"\\*[\"']?([^\s\"'\\,;&]{8,})"
COOKIE = r"[\w.-]+=[\w%.+/=~:-]*"
PLACES = {
    "url-password": r"://[^\s/:@\"']*:([^\s/@\"']+)@",
    "login": r"\bcurl [^\n|;&]{0,300}?-(?:[fkLsSv]*u|-user|-proxy-user)[ =]?\\*[\"']?[^\s:\"']{1,100}:([^\s\"'\\]+)",
    # What Azure's tools print for a key that has no shape of its own.
    "listed-key": r'"(?:keyName|permissions)\\*": *\\*"\w+\\*",[\s\\]*"value\\*": *\\*"([\w+/=]{32,})',
    "authorization": r"(?i:\bbearer|authorization(?:\\*[^\w\\]){1,6}(?:basic|token)) +([\w.~+/=-]{16,})",
    # Docker's and npm's `user:password`, in base64.
    "encoded-login": r'(?:"auth\\*": *\\*"|\b_auth ?= ?\\*"?)([A-Za-z0-9+/]{8,}=*)',
    "cookie": rf"(?i:\bcookie)(?:\\*[\"']?:)? \\*[\"']?({COOKIE}(?:; ?{COOKIE})*)",
    "password": rf"(?:{'|'.join(BEFORE_A_PASSWORD)})(?:{QUOTED_PASSWORD}|{BARE_PASSWORD})"
    rf"|<[\w.:-]{{0,40}}?(?i:{KEYWORD})>([^\s<>]{{8,}})</",
}
PATTERNS = SHAPES | {"service-token": RARER_SHAPE} | PLACES
# `re` is spared most of the alternatives wherever no word begins.
AT_A_WORD = [pattern.removeprefix(r"\b") for pattern in PATTERNS.values() if pattern.startswith(r"\b")]
ELSEWHERE = [pattern for pattern in PATTERNS.values() if not pattern.startswith(r"\b")]
ANY_PATTERN = "|".join([rf"\b(?:{'|'.join(AT_A_WORD)})", *ELSEWHERE])
# Each is compiled when it is first needed, since most commands look for no secret.
compiled = functools.cache(compile_for_bytes)
COOKIE_VALUE = re.compile(r"=([^;]+)")
LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
# A name made of words has one of these at most.
JUMBLE = re.compile(r"\d[A-Za-z]|[A-Za-z]\d|[A-Z]{2}[a-z][A-Z]")
STAND_IN = re.compile(r"(?i)^[$%<{\[(*]|example|placeholder|redacted|changeme|your[_-]|x{5}|\.{3}|^pass(word)?$")
CODE = re.compile(
    r"^[A-Za-z_][\w.]*!?[(\[<]|^[A-Za-z_]\w*(\.[A-Za-z_]\w*)+\)*$|^[A-Z0-9]+(_[A-Z0-9]+)+$|^[~.]*/\w+(/|$)"
    r"|^`?(Ui|I)nt\d+Array\b"
)


class Detection(NamedTuple):
    kind: str
    start: int
    end: int


def byte_for_character(text: str) -> bytes:
    """The text with one byte for each character.

    RE2 is fastest on bytes and refuses lone surrogates. Positions in this are positions in the text.
    """
    return text.encode("ascii", "replace")


def without_overlaps(detections: Iterable[Detection]) -> list[Detection]:
    """The detections in order of position. Where two overlap, the one given first is kept."""
    kept = []
    taken = bytearray()
    for found in detections:
        if taken.find(1, found.start, found.end) < 0:
            taken += bytes(max(found.end - len(taken), 0))
            taken[found.start : found.end] = b"\1" * (found.end - found.start)
            kept.append(found)
    return sorted(kept, key=lambda found: found.start)


def _looks_random(value: str) -> bool:
    return any(len(JUMBLE.findall(run)) > 1 for run in LONG_RUN.findall(value))


def _is_encoded_login(value: str) -> bool:
    try:
        login = base64.b64decode(value).decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def _is_credential(kind: str, value: str) -> bool:
    if kind in SHAPES:
        return True
    if STAND_IN.search(value):
        return False
    if kind in ("service-token", "cookie"):
        return _looks_random(value)
    if kind == "encoded-login":
        return _is_encoded_login(value)
    mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return kind in ("url-password", "login", "listed-key") or (mixed and not CODE.search(value))


def scannable(text: str) -> bytes:
    """A byte for each character, with blanks for the colour codes and escaped line ends that would join a token."""
    data = byte_for_character(text)
    if b"\\" in data or b"\x1b" in data:
        data = COLOUR_CODE.sub(lambda code: b" " * len(code[0]), data)
        data = data.replace(b"\\n", b" \n").replace(b"\\r", b"  ").replace(b"\\t", b"  ")
    return data


def _candidates(text: str, data: bytes) -> Iterator[Detection]:
    for kind, pattern in PATTERNS.items():
        for match in compiled(pattern).finditer(data):
            start, end = match.span(match.lastindex or 0)
            if kind == "private-key" and CODE_MARK.search(data, start, end):
                yield from (Detection(kind, *run.span()) for run in BASE64_RUN.finditer(data, start, end))
            elif kind == "cookie":
                values = COOKIE_VALUE.finditer(text, start, end)
                yield from (Detection(kind, *value.span(1)) for value in values if _is_credential(kind, value[1]))
            elif _is_credential(kind, text[start:end]):
                yield Detection(kind, start, end)


def placeholder(kind: str, keyed_hash: bytes) -> str:
    return f"SECRET~{kind}~{keyed_hash.hex()[:12]}"


def _placeholders(text: str) -> list[Detection]:
    """A placeholder counts as the secret that it stands for, so that rules see in a masked log what they would have."""
    return [Detection(found[1], *found.span()) for found in PLACEHOLDER.finditer(text) if found[1] in PATTERNS]


def detect_secrets(text: str) -> list[Detection]:
    data = scannable(text)
    if not compiled(ANY_PATTERN).search(data):
        return _placeholders(text) if "~" in text else []
    return without_overlaps([*_placeholders(text), *_candidates(text, data)])


def masked(text: str, secrets: Iterable[Detection]) -> str:
    pieces = []
    shown = 0
    for _, start, end in secrets:
        pieces += [text[shown:start], MASK]
        shown = end
    return "".join([*pieces, text[shown:]])


def mask_secrets(text: str) -> str:
    return masked(text, detect_secrets(text))
