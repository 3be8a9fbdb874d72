"""Finding personal data that has a structure, offline: a pattern proposes, and a checksum or a parser confirms.

stdnum and phonenumbers take 90 ms to import, so they load with the first candidate.
"""

import importlib
import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator

from evidence.findings.detection import Detection, byte_for_character, detect_secrets, without_overlaps
from evidence.findings.regexes import compile_for_bytes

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
# A clone address, and what an agent signs its commits with.
NOBODY = {"git", "noreply", "no-reply"}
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
        if mailbox and mailbox[0][::-1].lower() not in NOBODY and domain[1].lower() not in NOT_DOMAINS:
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


def detect(text: str, numbers: Iterable[str] = CHECKS) -> list[Detection]:
    """The secrets and personal data in the text, in order of position. Where two overlap, the secret wins.

    `numbers` are the kinds of number to look for. The collector lacks the library for phone numbers.
    """
    return without_overlaps([*detect_secrets(text), *_emails(text), *_numbers(text, numbers)])
