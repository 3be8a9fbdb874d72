import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence.findings.detection import mask_secrets
from evidence.findings.personal_data import detect
from evidence.formats.keys import PrivateKey

GITHUB = "ghp_" + "aB3" * 12
LABELS = {"EMAIL_ADDRESS": "email", "CREDIT_CARD": "card", "IBAN_CODE": "iban", "US_SSN": "national-id"}
LABELS |= {"IP_ADDRESS": "ip-address", "PHONE_NUMBER": "phone"}


def found(text):
    return [(kind, text[start:end]) for kind, start, end in detect(text)]


@pytest.mark.parametrize(
    ("kind", "before", "value", "after"),
    [
        ("email", "Grüße 😀 \ud800 <", "jürgen.o'neil+x@müller.example", ">."),
        ("email", "to:\\n", "ann@example.com", "\\n"),
        ("iban", "pay ", "BE68 5390 0754 7034", " with care"),
        ("iban", "", "de89370400440532013000", ""),
        ("card", "card ", "4111 1111 1111 1111", " 123"),
        ("card", "\\n", "378282246310005", "."),
        ("national-id", "SSN ", "536-90-4399", ""),
        ("national-id", "DNI ", "54362315K", ""),
        ("national-id", "", "RCCMNL83S18D969H", ""),
        ("ip-address", "from ", "93.184.216.34", ":443"),
        ("ip-address", "[", "2606:2800:220::1946", "]"),
        ("phone", "", "+44 20 7946 0958", ""),
        ("phone", "Tel. ", "030 901820", ""),
        ("phone", "", "(212) 555-0142", ""),
        ("github-token", "out\\n", GITHUB, ""),
        ("github-token", "\x1b[1;32m", GITHUB, "\x1b[0m"),
        ("github-token", "\\u001b[32m", GITHUB, "\\u001b[0m"),
        ("password", "Server=db;Uid=sa;Pwd=", "Tr0ub4dor-x", ";Encrypt=yes"),
        ("password", "export DB_PASS=", "n0t-so-s3cret", "\n"),
        ("login", "curl -sSu deploy:", "opensesame", " https://example.com"),
        ("password", "mysql -h db -u root -p", "k3ep0ut99", " shop"),
        ("password", "sshpass -p '", "k3ep0ut99", "' ssh db"),
        ("password", "docker login -u ci -p ", "k3ep0ut99", " registry.test"),
        ("password", "machine db login ci password ", "k3ep0ut99", ""),
        ("password", "CREATE USER ci WITH PASSWORD '", "k3ep0ut99", "';"),
        ("password", "- name: DB_PASSWORD\n  value: ", "k3ep0ut99", ""),
        ("password", "SECRET_KEY_BASE=", "k3ep0ut99", ""),
        ("password", "'password' => '", "k3ep0ut99", "',"),
        ("password", 'PASS="', "k3ep0ut99;and&more", '"'),
        ("login", "curl -sS -u deploy:", "opensesame", " https://example.com"),
        ("login", "curl https://example.com --user 'deploy:", "opensesame", "'"),
        ("listed-key", '{"keyName": "key1", "permissions": "FULL",\n  "value": "', "aB3+" * 21 + "ab==", '"}'),
        ("password", "<server><id>ci</id><password>", "k3ep0ut99", "</password></server>"),
        ("password", '<add key="SmtpPassword" value="', "k3ep0ut99", '" />'),
        ("password", "    client-key-data: ", "LS0tLS1CRUdJTiBFQyBQUklWQVRF", "\n"),
        ("encoded-login", '{"auths": {"r.test": {"auth": "', "Y2k6b3BlbnNlc2FtZQ==", '"}}}'),
        ("encoded-login", "//r.test/:_auth=", "Y2k6b3BlbnNlc2FtZQ==", ""),
        ("cookie", "-H 'Cookie: theme=dark; sessionid=", "k3j9x0q2m7w1z8r4t6y5", "'; rm -r build"),
        ("cookie", "Set-Cookie: sid=", "s%3Ak3j9x0q2m7w1z8r4.t6y5", "; Domain=checkout.shop.test; Path=/"),
        ("service-token", "Use ", "tvly-k3j9x0q2m7w1z8r4t6y5k3j9", "."),
        ("portal-token", "use ", "ape_" + "aB3-_" * 8 + "xy-", ""),
        ("aws-key", "id = ", "AKIA" + "Q7" * 8, ""),
        ("url-password", "postgres://app:", "hunter", "@db.example.com/x"),
        ("authorization", "-H 'Authorization: Bearer ", "a1b2c3d4e5f6a7b8c9", "'"),
        ("password", '{\\"DB_PASSWORD\\": \\"', "s3cr3t-Value", '\\"}'),
    ],
)
def test_finds(kind, before, value, after):
    assert found(before + value + after) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "Co-Authored-By: Agent <noreply@agent.example>",
        "git@github.com:org/repo.git logo@2x.png react@18.2.0 @types/node \\n@pytest.fixture",
        "127.0.0.1 10.0.0.7 0.0.0.0 1.2.3.4.5 v1.2.3.4 12:30:45 std::vec::Vec",
        "4111111111111112 1735689600006 0.4111111111111111 123e4567-e89b-12d3-a456-501864667909",
        'version 8.2.3.4, AssemblyVersion("8.2.3.4"), numpy==8.2.3.4 and "version": "8.2.3.4"',
        "--- PASS: TestLogin2FA; mysql -u root -p shop_2024db; docker run -p 8080:80/tcp a; map(token => b64url2x)",
        "PWD=/home/user1/app2 OLDPWD=/srv/app12345 curl -u $USER:$TOKEN x; docker run -u 1000:1000 a; bypass=step12345",
        'napi_get_value_bigint_uint64 rnd_initialiseGenerator2Quickly {"auth": "authenticated"} Cookie: lang=en-GB',
        "<password>${env.PASSWORD_1}</password> <token>YOUR_TOKEN_1</token> tvly-xxxxxxxxxxxxxxxx1a2b3c4d",
        "the call at 2026-01-02 10:00 took 1200 ms, DE89370400440532013001",
        "password = os.environ['PW1'] token: ${TOKEN_1} api_key=your_key_123 max_token=12345678 secret=self.s3_secret",
    ],
)
def test_leaves_what_only_looks_like_it(text):
    assert found(text) == []


def test_a_private_key_is_masked_whole_even_when_escaped_or_cut():
    pem = PrivateKey.generate().pem.decode().strip()
    assert mask_secrets(f"a {pem} b") == "a [secret] b"
    assert mask_secrets(json.dumps(pem)) == '"[secret]"'
    assert mask_secrets("\n".join(pem.splitlines()[:2]) + "\n(cut)") == "[secret]\n(cut)"


@given(st.lists(st.text() | st.sampled_from([GITHUB, "a@example.com", "4111111111111111", "token=" + GITHUB])))
def test_detections_are_ordered_and_apart_and_masking_leaves_no_token(parts):
    text = " ".join(parts)
    assert all(one.start < one.end <= other.start for one, other in itertools.pairwise(detect(text)))
    assert GITHUB not in mask_secrets(text)


def test_recall_and_precision_on_the_labelled_set(corpus):
    """`pytest -s` prints the figures that docs/performance.md gives. A hit has the label's kind and exact span."""
    labelled, detected = set(), set()
    for number, line in enumerate((corpus / "labelled/pii.jsonl").read_text().splitlines()):
        row = json.loads(line)
        labelled |= {(LABELS[s["type"]], s["start"], s["end"], number) for s in row["spans"] if s["type"] in LABELS}
        detected |= {(*detection, number) for detection in detect(row["text"])}
    for kinds, recall, precision in ((set(LABELS.values()) - {"phone"}, 0.98, 0.98), ({"phone"}, 0.6, 0.9)):
        wanted, got = ({span for span in spans if span[0] in kinds} for spans in (labelled, detected))
        print(sorted(kinds), f"{len(wanted & got)} of {len(wanted)} found, {len(got - wanted)} false")
        assert len(wanted & got) >= max(recall * len(wanted), precision * len(got))


@pytest.mark.parametrize(
    ("document", "secret"),
    [
        ('{"password": "@"}', "hunter2Xk9,pQ7"),
        ('{"password": "@"}', "hu,ter2;Xk9&pQ7"),
        ('"password" => "@"', "hunter2Xk9pQ7"),
        ('curl -u "bob:@" example.com', "hunter2"),
        ("- name: DB_PASSWORD\n  value: @\n", "hunter2Xk9pQ7"),
        ('{"auth": "@"}', "dXNlcjpwYXNzd29yZDEyMw=="),
        ('{"Authorization": "Basic @"}', "dXNlcjpwYXNzd29yZDEyMw=="),
        ('{"Cookie": "sid=@"}', "a8Fk29dLq0Zx71Bc"),
        ('{"keyName": "key1",\n "value": "@"}', "a1B2" * 10),
    ],
)
def test_a_secret_is_found_however_often_json_has_escaped_it(document, secret):
    text = document.replace("@", secret)
    for _ in range(4):
        assert mask_secrets(text) == text.replace(secret, "[secret]")
        text = json.dumps(text)
