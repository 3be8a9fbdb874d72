import json

import pytest

from apeportal import cli
from evidence.formats.keys import PrivateKey
from evidence.formats.logs.readers import read_log
from tests.log_samples import ASKED, AT, LEDGER, PACKET_KEY, lines, packet

EDITED = LEDGER[0] | {"line": LEDGER[0]["line"].replace(ASKED, "[REDACTED]")}
STUB = {"stub": {name: json.loads(LEDGER[1]["line"])[name] for name in ("seq", "prevHash", "hash", "kind")}}


@pytest.fixture
def verify(tmp_path, capsys):
    def run(data, key=PACKET_KEY):
        (tmp_path / "packet").write_bytes(data)
        (tmp_path / "key").write_text(key.public.pem)
        status = cli.execute(["verify", str(tmp_path / "packet"), "--key", str(tmp_path / "key"), "--json"])
        return status, json.loads(capsys.readouterr().out)["problems"]

    return run


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        (packet(LEDGER) | {"format": "testigo-proofpack/v9"}, "format"),
        (packet(LEDGER) | {"publicKey": "A" * 43 + "="}, "keyid"),
        (
            packet(LEDGER)
            | {"envelope": packet(LEDGER)["envelope"] | {"payload": packet(LEDGER[:2])["envelope"]["payload"]}},
            "signature",
        ),
        (packet(LEDGER, digest="0" * 64), "subject"),
        (packet([LEDGER[0], *LEDGER[2:]]), "Entry 1 does not follow"),
        (packet([EDITED, *LEDGER[1:]]), "Entry 0 does not match"),
        (packet([EDITED | {"redacted": True}, *LEDGER[1:]]), "count of redactions"),
        (packet(LEDGER, startTimestamp=AT, endTimestamp=AT), "start and end"),
    ],
)
def test_each_check_can_fail(verify, document, problem):
    status, problems = verify(lines(document))
    session = read_log(lines(document))
    assert (status, problem in " ".join(problems)) == (1, True)
    assert (problem in " ".join(session.remarks), session.unreadable_records > 0, session.signer) == (True, True, "")


def test_redactions_and_stubs_verify_and_are_shown(verify):
    entries = [EDITED | {"redacted": True}, STUB, *LEDGER[2:]]
    data = lines(packet(entries, redactionCount=1, startTimestamp=AT, endTimestamp="2026-03-01T10:00:03Z"))
    session = read_log(data)
    assert verify(data) == (0, [])
    assert [event.redacted for event in session.events] == [True, True, False, False]
    assert session.remarks == ["Its producer redacted 1 and left out 1 of its 4 entries."]


def test_the_packets_own_key_is_not_trusted(verify):
    assert verify(lines(packet(LEDGER)), PrivateKey.generate()) == (1, ["None of the given keys signed it."])


def test_the_published_packet_passes_every_check(corpus):
    session = read_log((corpus / "ape-examples/testigo/testigo-session-log.proofpack.9ad2377.json").read_bytes())
    assert (session.unreadable_records, session.tool_calls, bool(session.signer)) == (0, 3, True)
    assert sum(event.redacted for event in session.events) == 7
