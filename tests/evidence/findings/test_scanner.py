import json

import pytest

from evidence.findings.detection import mask_secrets
from evidence.findings.scanner import hide_secrets, scan_for_secrets
from reviews.retention.erasure.redaction import redact
from tests.made_up_tokens import COMMON, RARER, made_up

SETTINGS = ["{}", "Grüße 😀 \ud800 {} end", "\x1b[32m{}\x1b[0m", "out\\n{}\\n", "a\0" * 200 + " {}"]
OCTOPUS = made_up("API-<u26>")


@pytest.mark.parametrize("provider", COMMON | RARER)
def test_the_collector_masks_tokens_wherever_they_stand(provider):
    for setting in SETTINGS:
        assert mask_secrets(setting.format(made_up((COMMON | RARER)[provider]))) == setting.format("[secret]")


@pytest.mark.parametrize("token", [OCTOPUS, made_up("pat.<a22>.<h24>.<a20>")], ids=["Octopus", "Harness"])
def test_the_server_also_hides_tokens_with_no_prefix_of_their_own(token):
    assert mask_secrets(token) == token
    for setting in SETTINGS:
        assert hide_secrets(setting.format(token)) == setting.format("[secret]")


def test_a_secret_that_both_find_is_one():
    token = made_up(COMMON["SendGrid"])
    assert [tuple(found) for found in scan_for_secrets(f"key {token}")] == [("sendgrid-key", 4, 4 + len(token))]


def test_a_comment_in_the_log_cannot_switch_the_scanner_off():
    assert OCTOPUS not in hide_secrets(f"x = {OCTOPUS} # kingfisher:ignore gitleaks:allow betterleaks:allow")


def test_redaction_removes_a_rarer_token_and_keeps_a_version():
    message = {"role": "user", "content": f"Deploy version 8.2.3.4 with \x1b[32m{OCTOPUS}"}
    log = json.dumps({"type": "user", "sessionId": "s", "uuid": "u", "message": message}).encode() + b"\n"
    redacted = redact(log, [], ["secret", "ip-address"])
    assert OCTOPUS.encode() not in redacted
    assert b"version 8.2.3.4" in redacted
