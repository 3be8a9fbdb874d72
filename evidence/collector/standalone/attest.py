"""Upload session logs, then sign and upload process evidence for a commit. Needs no database."""

import argparse
import os
from pathlib import Path

from apeportal.commandline import COULD_NOT_RUN, YES, Answer, warn
from apeportal.errors import Invalid, NotFound, Refusal
from evidence.collector import bindings, git
from evidence.collector.attestation import (
    DEVELOPMENT,
    NO_AGENT,
    REVIEW,
    SUPPORT,
    Attester,
    Process,
    process_statement,
    refuse_if_named,
    with_subagents,
)
from evidence.collector.attribution import is_program
from evidence.collector.citations import Cited
from evidence.collector.outbox import open_destination
from evidence.collector.state import State
from evidence.formats import dsse
from evidence.formats.addresses import repository_name
from evidence.formats.json_records import read_records
from evidence.formats.keys import PrivateKey
from evidence.formats.values import Json, sha256
from evidence.registries.lookup import make_if_folder
from evidence.registries.protocol import EVIDENCE

TYPES = {"development": DEVELOPMENT, "review": REVIEW, "support": SUPPORT}
RESULTS = ("COMPLETED", "FAILED", "CANCELLED", "APPROVED", "REJECTED")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="*", type=Path, metavar="LOG", help="session logs; default: those recorded for the commit")
    add("--commit", metavar="SHA", help="the commit to attest; default: HEAD")
    add("--owner", default="", metavar="WHO", help="the accountable person; default: the commit's author")
    add("--reviewer", action="append", default=[], metavar="WHO", help="a person who oversaw the work; repeats")
    add("--key", type=Path, metavar="KEY.pem", help="the signing key; default: the PEM text in $APEPORTAL_SIGNING_KEY")
    add("--to", metavar="URL", help="a registry or a portal; default: $APEPORTAL_TO, or as `hook install` was told")
    add("--repository", default="", metavar="URL", help="where the commit lives; default: the remote named origin")
    add("--mask-secrets", action="store_true", help="replace secrets before a log is hashed and uploaded")

    add = parser.add_argument_group("where the logs come from").add_argument
    add("--from-range", metavar="BASE..HEAD", help="cite the logs of the commits that this one squashes or rebases")
    add("--each", metavar="RANGE", help="attest every commit in the range that has logs; HEAD is all history")
    add("--entire", action="store_true", help="read the transcripts that the Entire CLI keeps in the repository")
    add("--no-agent", action="store_true", help='sign "no agent session recorded"')
    add("--or-no-agent", action="store_true", help="the same, but only where no log is found")

    add = parser.add_argument_group("what the statement says").add_argument
    add(
        "--type",
        type=lambda word: TYPES.get(word, word),
        choices=TYPES.values(),
        default=DEVELOPMENT,
        metavar="TYPE",
        help="development (default), review or support",
    )
    add("--result", type=str.upper, choices=RESULTS, help="default: COMPLETED; a review must give its own")
    add("--change-class", type=str.upper, metavar="CLASS", help="for a review, such as NEGLIGIBLE")
    add("--ticket", metavar="ID", help="the ticket that a support process handled")
    add("--requirement", action="append", default=[], metavar="URL", help="a task that the work addressed; repeats")
    add(
        "--context", action="append", default=[], type=Path, metavar="FILE", help="a policy that the agent had; repeats"
    )
    add("--trace", default="", metavar="ID", help="the process's own identifier")
    add("--delegations", type=Path, metavar="FILE.json", help="the tasks that the agent gave to subagents")


def _refuse_contradictions(args: argparse.Namespace) -> None:
    sourced = args.logs or args.entire or args.from_range or args.each
    for wrong, complaint in (
        (args.no_agent and sourced, "--no-agent is about one commit, and takes no logs."),
        (args.each and (args.logs or args.commit or args.from_range), "--each finds its own commits and logs."),
        (args.from_range and ".." not in args.from_range, "--from-range takes BASE..HEAD."),
        (args.type != DEVELOPMENT and not args.logs, "A review or support process needs its LOG."),
        (
            args.type == REVIEW and not (args.result and args.change_class),
            "A review needs --result and --change-class.",
        ),
        (args.type == SUPPORT and not (args.ticket and args.owner), "A support process needs --ticket and --owner."),
    ):
        if wrong:
            raise Invalid(complaint)


def _key(args: argparse.Namespace) -> PrivateKey:
    if args.key:
        return PrivateKey.from_pem(args.key.read_bytes())
    if not (pem := os.environb.get(b"APEPORTAL_SIGNING_KEY")):
        raise Invalid("Give --key, or set APEPORTAL_SIGNING_KEY. `apeportal keygen` makes a key.")
    return PrivateKey.from_pem(pem)


def _custom(args: argparse.Namespace) -> Json:
    custom = {
        "requirements": [{"issue": url} for url in args.requirement],
        "changeProfile": args.change_class and {"classification": args.change_class},
        "ticket": args.ticket,
    }
    if args.delegations:
        records = read_records(args.delegations.read_bytes())
        if len(records) != 1 or not isinstance(records[0].value, list):
            raise Invalid(f"{args.delegations} is not one JSON list.")
        custom["delegations"] = records[0].value
    return {name: value for name, value in custom.items() if value}


def _people(names: list[str]) -> list[str]:
    """The CI jobs name a change's author as its reviewer, and a bot oversees nothing."""
    for name in filter(is_program, names := [name.strip() for name in names]):
        warn(f"{name} is an agent or a bot, so it is not named as a reviewer.")
    return [name for name in names if name and not is_program(name)]


class Attestation:
    """One run of the command."""

    def __init__(self, args: argparse.Namespace) -> None:
        state = State()
        allowed = state.allowing(Path.cwd())
        named = args.to or os.environ.get("APEPORTAL_TO")
        if not (to := named or (allowed and allowed.to)):
            raise Invalid("Give --to, or set APEPORTAL_TO.")
        self.args, self.key, self.custom = args, _key(args), _custom(args)
        self.reviewers = _people(args.reviewer)
        if named:
            make_if_folder(to)
        self.attester = Attester(state, open_destination(state, to, named=bool(named)), masks=args.mask_secrets)
        self.attester.send_queued(named=bool(named))

    def sign(self, commit: git.Commit | None, logs: list[Cited], replaced: list[git.Commit]) -> Json:
        args, logs = self.args, list({log.sha256: log for log in logs}.values())
        process = Process(
            type=args.type if logs else NO_AGENT,
            result=args.result or "COMPLETED",
            owner=args.owner.strip(),
            reviewers=self.reviewers,
            repository=repository_name(args.repository) or (git.repository() if commit else ""),
            trace=args.trace,
            context=args.context,
            custom=self.custom,
        )
        envelope = dsse.sign(process_statement(process, commit, logs, replaced), self.key)
        self.attester.upload(EVIDENCE, envelope)
        if commit and logs and process.type == DEVELOPMENT:
            try:
                bindings.bind(commit, logs)
            except Refusal as refusal:
                warn(f"No note was left for a later --from-range. {refusal}")
        digests = [log.sha256 for log in logs]
        return {"evidence": sha256(envelope), "commit": commit and commit.id, "type": process.type, "logs": digests}

    def one(self) -> Json:
        args, attester = self.args, self.attester
        commit = None if args.type == SUPPORT and not args.commit else git.commit_at(args.commit or "HEAD")
        replaced = git.commits_in(args.from_range) if args.from_range else []
        logs = attester.upload_logs(list(with_subagents(args.logs)))
        if commit and args.no_agent:
            attester.refuse_if_agent(commit)
        elif commit:
            logs += self._found(commit, replaced, given=bool(logs))
            if not logs and not args.or_no_agent:
                raise Invalid(f"No session is bound to or recorded for {commit.id[:10]}. Give its logs, or --no-agent.")
        return self.sign(commit, logs, replaced)

    def _found(self, commit: git.Commit, replaced: list[git.Commit], *, given: bool) -> list[Cited]:
        if given and not replaced and not self.args.entire:
            return []
        sources = list({source.id: source for source in [*replaced, commit]}.values())
        bound = bindings.bound_logs(sources)
        found = {s.id: self.attester.logs_of(s, bound[s.id], from_entire=self.args.entire) for s in sources}
        logs = [log for some in found.values() for log in some]
        for source in sources:
            # A squash's message repeats the trailers of the commits that it replaces.
            is_squash = logs and source is commit and commit not in replaced
            if not found[source.id] and not given and not is_squash:
                refuse_if_named(source)
        return logs

    def each(self) -> tuple[list[Json], list[Json]]:
        commits, signed, skipped = git.commits_in(self.args.each), [], []
        bound = bindings.bound_logs(commits)
        for commit in commits:
            try:
                if not (logs := self.attester.logs_of(commit, bound[commit.id], from_entire=self.args.entire)):
                    refuse_if_named(commit)
            except (Invalid, NotFound) as refusal:
                warn(str(refusal))
                skipped.append({"commit": commit.id, "reason": str(refusal)})
            else:
                if logs or self.args.or_no_agent:
                    signed.append(self.sign(commit, logs, []))
        return signed, skipped


def _line(signed: Json) -> str:
    cited = "no agent session recorded" if signed["type"] == NO_AGENT else f"logs cited: {len(signed['logs'])}"
    return f"Evidence {signed['evidence']} for {(signed['commit'] or 'the log')[:10]} ({cited})."


def run(args: argparse.Namespace) -> Answer:
    _refuse_contradictions(args)
    attesting = Attestation(args)
    signed, skipped = attesting.each() if args.each else ([attesting.one()], [])
    if outage := attesting.attester.outage:
        warn(f"{outage} The upload is queued: the next attest, or `apeportal hook send --to URL`, delivers it.")
    data = {"attested": signed, "skipped": skipped} if args.each else signed[0]
    text = "\n".join(map(_line, signed)) or "No commit in the range has a log."
    return Answer(text, data | {"queued": bool(outage)}, COULD_NOT_RUN if outage or skipped else YES)
