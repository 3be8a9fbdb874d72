"""Finding secrets and personal data in text, offline. A detection is a kind and a position, never a value."""

import importlib
import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from evidence.findings.regexes import compile_for_bytes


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


# Personal data that has a structure: a pattern proposes, and a checksum or a parser confirms.
#
# stdnum and phonenumbers take 90 ms to import, so they load with the first candidate.


PERSONAL_KINDS = {
    "email": "E-mail address",
    "iban": "IBAN",
    "national-id": "National id",
    "ip-address": "IP address",
    "card": "Payment card",
    "phone": "Phone number",
}
MAIL_DOMAIN = re.compile(r"@(?:[^\W_][\w-]{0,62}\.){1,8}([^\W\d_]{2,24})(?![\w-])")
MAILBOX_BACKWARDS = re.compile(r"[\w.%+'-]{0,63}\w")
ESCAPED_SPACE = re.compile(r"\\[nrt]")
NOT_DOMAINS = {"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "ts", "tsx", "css", "json", "service", "patch"}
# Issuers' prefixes with their lengths. None begins as a time in milliseconds does, save JCB's fifteen digits.
CARD_NUMBER = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|35\d{14,17}|(2131|1800)\d{11}"
    r"|(50|5[6-8]|6\d)\d{10,17}"
)
NATIONAL_IDS = {
    "us.ssn": r"\d{3}-\d{2}-\d{4}",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "it.codicefiscale": r"[A-Z]{6}\d{2}[A-Z]\d{2}[A-Z]\d{3}[A-Z]",
    "fr.nir": r"[12] \d{2} \d{2} \d[\dAB] \d{3} \d{3} \d{2}",
    "be.nn": r"\d{2}\.\d{2}\.\d{2}-\d{3}\.\d{2}",
    "se.personnummer": r"\d{6}-\d{4}",
    "fi.hetu": r"\d{6}[A-]\d{3}[\dA-Y]",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d{2}",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d{2}",
}
NATIONAL_ID_SHAPES = {module: re.compile(shape) for module, shape in NATIONAL_IDS.items()}
PHONE_WORD = re.compile(r"(?i)\b(tel|(tele)?phone|telefon|mobile|cell|fax|call|sms|whatsapp)(\b|_)")
NORTH_AMERICAN = re.compile(r"(1-|001-)?(\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[.-]\d{4}")
DATE = re.compile(r"\d{4}[.-]\d\d[.-]\d\d|\d\d[.-]\d\d[.-]\d{4}$")
BEFORE_A_VERSION = re.compile(
    r"(?i)(?:(?:version|\bver|release|\bbuild|revision|firmware)s?(?: is)?\W{0,6}|\w[=~<>]=)\Z"
)
# What makes a number part of something longer: a word, a decimal, a version, a UUID.
JOINED_BEFORE = re.compile(r"(?:(?<!\\)[nrt]|[^\Wnrt]|\w[.-])\Z")
JOINED_AFTER = re.compile(r"\w|[.-]\d|-\w")


def _stdnum_accepts(module: str, number: str, **options: bool) -> bool:
    return bool(importlib.import_module(f"stdnum.{module}").is_valid(number, **options))


def _emails(text: str) -> Iterator[Detection]:
    for domain in MAIL_DOMAIN.finditer(text):
        at = domain.start()
        mailbox = MAILBOX_BACKWARDS.match(ESCAPED_SPACE.split(text[max(at - 66, 0) : at])[-1][::-1])
        if mailbox and mailbox[0] != "tig" and domain[1].lower() not in NOT_DOMAINS:  # git@host is a clone address
            yield Detection("email", at - mailbox.end(), domain.end())


def _iban(found: str, _: str) -> str:
    """The IBAN in a candidate, which can take in words that follow a number written in groups."""
    groups = found.split(" ")
    shorter = (" ".join(groups[:count]) for count in range(len(groups), 0, -1))
    return next((number for number in shorter if _stdnum_accepts("iban", number, check_country=False)), "")


def _national_id(found: str, _: str) -> str:
    fitting = (module for module, shape in NATIONAL_ID_SHAPES.items() if shape.fullmatch(found))
    return found if any(_stdnum_accepts(module, found) for module in fitting) else ""


def _ip_address(found: str, around: str) -> str:
    """The candidate if it is a public address. Loopback, private and reserved ones point at nobody."""
    if "." in found and BEFORE_A_VERSION.search(around.rpartition(found)[0]):
        return ""
    try:
        address = ipaddress.ip_address(found)
    except ValueError:
        return ""
    return found if address.is_global and not address.is_multicast else ""


def _card(found: str, _: str) -> str:
    """The card number in a candidate, which can take in a number that follows, such as the month of expiry."""
    for number in (found, found.rpartition(" ")[0]):
        digits = re.sub(r"\D", "", number)
        if CARD_NUMBER.fullmatch(digits) and _stdnum_accepts("luhn", digits):
            return number
    return ""


def _phone(found: str, around: str) -> str:
    """The candidate if it is a phone number.

    A number without its country counts only beside a word such as "phone", or in the North American layout.
    """
    if found.startswith("+"):
        import phonenumbers

        return found if phonenumbers.is_possible_number_string(found, "ZZ") else ""
    if not 7 <= sum(map(str.isdigit, found)) <= 15 or DATE.match(found):
        return ""
    return found if NORTH_AMERICAN.fullmatch(found) or PHONE_WORD.search(around) else ""


# Each check is given a candidate and the text around it, and returns as much of the candidate as it confirms.
CHECKS: dict[str, tuple[str, Callable[[str, str], str]]] = {
    "iban": (r"(?i)[a-z]{2}\d{2}(?:[a-z\d]{11,30}|(?: [a-z\d]{4}){2,7}(?: [a-z\d]{1,3})?)\b", _iban),
    "national-id": (rf"(?:{'|'.join(NATIONAL_IDS.values())})\b", _national_id),
    "ip-address": (r"(?i)\d{1,3}(?:\.\d{1,3}){3}|[\da-f]{4}(?:::?[\da-f]{1,4}){2,7}", _ip_address),
    "card": (r"\d{4}(?:[ -]\d{3,6}){2,4}|\d{12,}", _card),
    "phone": (r"(?:\+\d{1,3}[ .-]?)?(?:\(\d{1,4}\)[ .-]?\d{3}|(?:\(0\))?\d(?:[ .-]?\d){5})(?:[ .-]?\d)+", _phone),
}
CANDIDATES = {kind: compile_for_bytes(pattern) for kind, (pattern, _) in CHECKS.items()}


def _numbers(text: str, kinds: Iterable[str] = CHECKS) -> Iterator[Detection]:
    data = byte_for_character(text)
    for kind in kinds:
        _, confirm = CHECKS[kind]
        for candidate in CANDIDATES[kind].finditer(data):
            start, end = candidate.span()
            if JOINED_BEFORE.search(text, max(start - 2, 0), start) or JOINED_AFTER.match(text, end):
                continue
            if confirmed := confirm(text[start:end], text[max(start - 30, 0) : end + 10]):
                yield Detection(kind, start, start + len(confirmed))


def detect_personal_data(text: str) -> list[Detection]:
    return without_overlaps([*_emails(text), *_numbers(text)])


# Secrets: those with a well-known shape, and values that stand where a credential would.

MASK = "[secret]"
# What the collector leaves in a log: a secret's kind, and a keyed hash of it. No shell or URL parser minds it.
PLACEHOLDER = re.compile(r"SECRET~([a-z-]{1,30})~[0-9a-f]{12}")
# As a terminal gets it, or escaped by a tool that printed it.
COLOUR_CODE = re.compile(rb"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|\\e)(?:\[[\d;]{0,30}[A-Za-z]|\(B)")
KEY_LINE = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
# The body is the one that is closed within a key's length or, where the output was cut, all that looks like one.
# Each line may follow its number or a diff's sign.
KEY_BODY = rf"(?:(?:[^-]|-[^-])*?-?-----END {KEY_LINE}|(?:\s+(?:\d+[\s?:|] *|-)?[A-Za-z0-9+/=]{{16,}})+)"
# Code can stand between a key's first and last lines. It must stay in sight, so only the base64 in it is secret.
CODE_MARK = re.compile(rb"[;(){}$`|&]")
BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{16,}=*")
# Each pattern's one group is the secret.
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
KEYWORD = r"(?:password|passwd|passphrase|(?:\b|_)pwd|_pass|secret|token|(?:api|access|secret|private|account)[_-]?key)"
PLACES = {
    "url-password": r"://[^\s/:@\"']*:([^\s/@\"']+)@",
    "login": r"\bcurl [^\n|;&]{0,300}?(?:-u|--user|--proxy-user)[ =]?\\?[\"']?[^\s:\"']{1,100}:([^\s\"'\\]+)",
    # What Azure's tools print for a key that has no shape of its own.
    "listed-key": r'"(?:keyName|permissions)\\?": *\\?"\w+\\?",\s*\\?"value\\?": *\\?"([\w+/=]{32,})',
    "authorization": r"(?i:\bbearer|authorization\W{1,6}(?:basic|token)) +([\w.~+/=-]{16,})",
    "password": rf"(?i:{KEYWORD}\\?[\"']?[ \t]*[:=]|--{KEYWORD} )[ \t]*\\?[\"']?([^\s\"'\\,;&]{{8,}})",
}
PATTERNS = {kind: compile_for_bytes(pattern) for kind, pattern in (SHAPES | PLACES).items()}
ANY_PATTERN = compile_for_bytes("|".join(f"(?:{pattern})" for pattern in (SHAPES | PLACES).values()))
STAND_IN = re.compile(r"(?i)^[$%<{\[(*]|example|placeholder|redacted|changeme|your[_-]|x{5}|\.{3}|^pass(word)?$")
CODE = re.compile(
    r"^[A-Za-z_][\w.]*!?[(\[<]|^[A-Za-z_]\w*(\.[A-Za-z_]\w*)+\)*$|^[A-Z0-9]+(_[A-Z0-9]+)+$|^[~.]*/\w+(/|$)"
    r"|^`?(Ui|I)nt\d+Array\b"
)


def _is_credential(kind: str, value: str) -> bool:
    if kind in SHAPES:
        return True
    if STAND_IN.search(value):
        return False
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
        for match in pattern.finditer(data):
            start, end = match.span(1)
            if kind == "private-key" and CODE_MARK.search(data, start, end):
                yield from (Detection(kind, *run.span()) for run in BASE64_RUN.finditer(data, start, end))
            elif _is_credential(kind, text[start:end]):
                yield Detection(kind, start, end)


def placeholder(kind: str, keyed_hash: bytes) -> str:
    return f"SECRET~{kind}~{keyed_hash.hex()[:12]}"


def _placeholders(text: str) -> list[Detection]:
    """A placeholder counts as the secret that it stands for, so that rules see in a masked log what they would have."""
    return [Detection(found[1], *found.span()) for found in PLACEHOLDER.finditer(text) if found[1] in PATTERNS]


def detect_secrets(text: str) -> list[Detection]:
    data = scannable(text)
    found = _candidates(text, data) if ANY_PATTERN.search(data) else ()
    return without_overlaps([*_placeholders(text), *found])


def masked(text: str, secrets: Iterable[Detection]) -> str:
    pieces = []
    shown = 0
    for _, start, end in secrets:
        pieces += [text[shown:start], MASK]
        shown = end
    return "".join([*pieces, text[shown:]])


def mask_secrets(text: str) -> str:
    return masked(text, detect_secrets(text))


def detect(text: str, numbers: Iterable[str] = CHECKS) -> list[Detection]:
    """The secrets and personal data in the text, in order of position. Where two overlap, the secret wins.

    `numbers` are the kinds of number to look for. The collector lacks the library for phone numbers.
    """
    return without_overlaps([*detect_secrets(text), *_emails(text), *_numbers(text, numbers)])
