"""Check a file's signatures against the given keys. No database, no network."""

import argparse
from pathlib import Path

from apeportal.commandline import NO, Answer
from apeportal.errors import Invalid
from evidence.formats.keys import PublicKey
from evidence.offline.envelopes import verify_envelopes
from evidence.offline.verifiers import verifiers


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="envelopes, a Sigstore bundle, a receipt chain, a Testigo packet or an exported zip"
    )
    parser.add_argument("--key", type=Path, action="append", required=True, help="a PEM public key; repeats")
    for verifier in verifiers():
        if hasattr(verifier, "configure"):
            verifier.configure(parser)


def _read_key(path: Path) -> PublicKey:
    try:
        return PublicKey.from_pem(path.read_bytes())
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None


def run(args: argparse.Namespace) -> Answer:
    keys = {str(path): _read_key(path) for path in args.key}
    try:
        asked_for = (module for module in verifiers() if hasattr(module, "asked_for") and module.asked_for(args))
        recognising = (module for module in verifiers() if module.recognises(args.file))
        if verifier := next(asked_for, None) or next(recognising, None):
            return verifier.verify(args.file, keys, args)
        return verify_envelopes(args.file.read_bytes(), keys)
    except Invalid as error:
        return Answer(f"NOT verified. {error}", {"verified": False, "reason": str(error)}, NO)
