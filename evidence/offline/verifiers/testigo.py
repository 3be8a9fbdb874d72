"""Testigo proof packets: the signature, and the chain inside."""

import argparse
from pathlib import Path

from apeportal.commandline import NO, YES, Answer
from evidence.formats.json_records import LARGEST_FILE, read_records
from evidence.formats.keys import PublicKey
from evidence.formats.logs.testigo import Packet, is_packet
from evidence.formats.values import mapping


def recognises(path: Path) -> bool:
    if path.stat().st_size > LARGEST_FILE or b"testigo-proofpack" not in (data := path.read_bytes()):
        return False
    records = read_records(data)
    return len(records) == 1 and is_packet(mapping(records[0].value))


def verify(path: Path, keys: dict[str, PublicKey], args: argparse.Namespace) -> Answer:
    packet = Packet.open(read_records(path.read_bytes())[0].value)
    signers, problems = packet.envelope.signers(keys), list(packet.problems())
    if not signers:
        problems.insert(0, "None of the given keys signed it.")
    counts = {"entries": len(packet.entries), "redacted": packet.redacted, "left_out": packet.stubs}
    lines = [
        f"NOT verified. {' '.join(problems)}" if problems else f"Verified. Signed by {', '.join(signers)}.",
        "  A Testigo packet of {entries} entries: {redacted} redacted, {left_out} left out.".format(**counts),
    ]
    if "timestamp" in packet.document:
        lines.append("  Its RFC 3161 timestamp was not checked.")
    answer = {"verified": not problems, "signers": signers, "problems": problems} | counts
    return Answer("\n".join(lines), answer, NO if problems else YES)
