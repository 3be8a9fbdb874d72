import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeportal.errors import Invalid
from evidence.formats.keys import PrivateKey
from evidence.formats.logs.events import EventKind
from evidence.formats.logs.readers import read_log
from evidence.formats.matching import Finder
from reviews.retention.erasure.grounds import legal_wording
from reviews.retention.erasure.mentions import MentionFinder
from reviews.retention.erasure.redaction import redact
from reviews.retention.erasure.spellings import read_terms, split_pasted
from tests.reviews.retention.officers import NAME, mentioning

FILLER = st.text('"\\\n/{}[]: xé😀\ud800', max_size=6)


@given(FILLER, FILLER, st.sampled_from([NAME, NAME.upper(), "Ju\u0308rgen Quaxmu\u0308ller"]), st.integers(0, 2))
def test_only_the_name_changes_however_it_is_nested(before, after, spelled, depth):
    def log(name):
        value = f"{before} {name} {after}"
        for _ in range(depth):
            value = json.dumps({"text": value})
        return mentioning(text=value).data

    def innermost(data):
        value = json.loads(data)["timeline"][0]["prompt"]
        for _ in range(depth):
            value = json.loads(value)["text"]
        return value

    assert innermost(redact(log(spelled), [NAME])) == innermost(log("[redacted]"))


def test_keys_numbers_urls_cut_lines_and_escapes_in_plain_text():
    row = {"type": "user", "uuid": "1", "sessionId": "s", "message": {"role": "user", "content": "Hello"}}
    odd = row | {"uuid": "2", "extra": {f"/home/{NAME}": [4915112345678, f"?q={quote(NAME)}", f"x {json.dumps(NAME)}"]}}
    data = "\r\n".join([json.dumps(row), json.dumps(odd), json.dumps({"cut": f"{NAME} said"})[:-4]]).encode()
    first, second, third = redact(data, [NAME, "4915112345678"]).decode().split("\r\n")
    assert first == json.dumps(row)
    assert json.loads(second)["extra"] == {"/home/[redacted]": ["[redacted]", "?q=[redacted]", 'x "[redacted]"']}
    assert third == '{"cut": "[redacted] sa'


def test_images_are_neither_searched_nor_changed():
    image = "iVBORw0KGgoAAAA/Ted+AAAA=="
    assert MentionFinder(["ted"]).counts(mentioning(text=f"data:image/png;base64,{image}").data) == {}
    redacted = redact(mentioning(text=f"Ted sent data:image/png;base64,{image}").data, ["ted"])
    assert read_log(redacted).events[0].text == f"[redacted] sent data:image/png;base64,{image}"


def test_text_inside_a_signed_envelope_cannot_be_redacted():
    payload = base64.b64encode(mentioning().data).decode()
    envelope = json.dumps({"payloadType": "x", "payload": payload, "signatures": [{"sig": "AAAA"}]}).encode()
    with pytest.raises(Invalid, match="cannot be replaced"):
        redact(envelope, [NAME])


def test_a_long_secret_goes_whole_and_alone():
    secret = "ghp_" + base64.b32encode(bytes(range(256)) * 4).decode().strip("=")[:1506]
    redacted = redact(mentioning(text=f"Use {secret} now").data, [], ["secret"])
    assert read_log(redacted).events[0].text == "Use [redacted] now"


def test_a_private_key_goes_line_by_line():
    pem = PrivateKey.generate().pem.decode()
    text = read_log(redact(mentioning(text=pem).data, [], ["secret"])).events[0].text
    assert set(text.splitlines()) == {"[redacted]"}


def test_real_transcripts_stay_what_they_were(corpus):
    redacted = set()
    for path in sorted((corpus / "transcripts").glob("*/*.json*")):
        before = read_log(data := path.read_bytes())
        prompts = [event.text.strip() for event in before.events if event.kind == EventKind.PROMPT]
        if phrases := [prompt.splitlines()[0][:30] for prompt in prompts if prompt[:1].isalpha() and len(prompt) > 12]:
            after = read_log(copy := redact(data, phrases[:1]))
            assert (after.format, len(after.events)) == (before.format, len(before.events))
            assert not Finder(phrases[:1]).counts(copy)
            redacted.add(before.format)
    assert len(redacted) >= 7


def test_pasted_terms_are_cleaned():
    assert read_terms([f"\ufeff{NAME}\r\n\r\n", " Jürgen\xa0 Quaxmüller ", "李明"]) == [NAME, "李明"]


@pytest.mark.parametrize(
    ("ground", "signed"),
    [
        ("GDPR Art. 17(1)(b): consent withdrawn.", "GDPR Art. 17(1)(b): consent withdrawn."),
        ("Court order 4711 for Ann Smith (ann@law.example), born 1980/04/02", "Court order … for …"),
        ("Frau Meier besteht darauf", "A ground recorded with the request: …"),
        ("Article 17, request by Lee Child", "Article 17, request by …"),
    ],
)
def test_a_ground_keeps_only_legal_wording(ground, signed):
    assert legal_wording(ground, ["lee child"]) == signed


@pytest.mark.parametrize(
    "pasted",
    [
        "Smith, Ann\r\nann@example.com\r\n",
        "Smith, Ann\tann@example.com",
        '\ufeff"Smith, Ann","ann@example.com"',
        "Smith, Ann; ann@example.com;",
        '"Smith, Ann" <ann@example.com>',
        "\u2022 Smith, Ann (mailto:ann@example.com)",
    ],
)
def test_a_pasted_name_and_address_are_searched_for_apart(pasted):
    assert split_pasted(pasted) == ["Smith, Ann", "ann@example.com"]
