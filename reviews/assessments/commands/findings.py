"""List what the built-in rules found, and choose what each rule does."""

import argparse
from collections import Counter
from pathlib import Path

from apeportal.commandline import Answer, subcommands, warn
from evidence.findings.catalogue import RULES
from reviews.assessments.actions import release_document, require_document, rule_effects, set_effects
from reviews.assessments.findings import catch_up, mandatory_documents, retry_failed, screen_deferred, unscreened
from reviews.assessments.selectors import described, export_decisions, find_findings
from reviews.policies.case import Effect


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    listing = action(list_all, "list")
    listing.add_argument("--rule", default="", help="only the findings of this rule")
    listing.add_argument("--effect", choices=list(map(str, Effect)), default="", help="only findings with this effect")
    listing.add_argument("--log", default="", metavar="DIGEST", help="only the findings in this log")
    action(rules)
    setting = action(set_effect, "set")
    setting.add_argument("rule", help="a name that `findings rules` lists")
    setting.add_argument("effect", choices=list(map(str, Effect)), help="what its findings do at the gate")
    for subcommand in (action(require), action(release)):
        subcommand.add_argument("document", help="the end of its path or address, such as docs/architecture.md")
        subcommand.add_argument("--repository", default="", help="a name or a glob; default: every repository")
    action(export).add_argument("out", type=Path, metavar="FILE.jsonl", help="the file to write")


def list_all(args: argparse.Namespace) -> Answer:
    """Finish the findings that are still to come, and list them, newest first."""
    workspace = args.actor.workspace
    if not args.log:
        retry_failed(workspace)
        catch_up(workspace)
        screen_deferred(workspace)
    found = described(workspace, list(find_findings(workspace, args.rule, args.effect, args.log)))
    if waiting := unscreened(workspace).filter(failed=True).count():
        warn(f"{waiting} logs could not be read, so their findings are missing.")
    lines = (f"{one['log'][:10]}\tevent {one['event']}\t{one['effect']}\t{one['rule']}" for one in found)
    return Answer("\n".join(lines) or "No findings.", {"findings": found, "logs_failed": waiting})


def rules(args: argparse.Namespace) -> Answer:
    """List the rules with their effects, and the mandatory documents."""
    effects = rule_effects(args.actor.workspace)
    documents = [{"path": one.path, "repository": one.repository} for one in mandatory_documents(args.actor.workspace)]
    lines = [f"{rule:<24} {effect:<9} {RULES[rule].message}" for rule, effect in effects.items()]
    lines += [f"Mandatory: {one['path']} in {one['repository'] or 'every repository'}" for one in documents]
    return Answer("\n".join(lines), {"rules": effects, "documents": documents})


def set_effect(args: argparse.Namespace) -> Answer:
    """Choose whether a rule's findings block, escalate or only alert."""
    set_effects(args.actor, {args.rule: args.effect})
    return Answer(f"Findings of {args.rule} now {args.effect}.")


def require(args: argparse.Namespace) -> Answer:
    """Make a document mandatory reading for every development process."""
    return Answer(f"{require_document(args.actor, args.document, args.repository).path} is mandatory.")


def release(args: argparse.Namespace) -> Answer:
    """Stop requiring a document."""
    release_document(args.actor, args.document, args.repository)
    return Answer(f"{args.document} is no longer mandatory.")


def export(args: argparse.Namespace) -> Answer:
    """Write reviewers' decisions as labelled logs for `calibrate`. The file holds the logs' text."""
    tally = Counter({"exported": 0, "left_out": 0})
    args.out.touch(0o600)
    with args.out.open("wb") as out:
        out.writelines(export_decisions(args.actor, tally))
    left_out = f" Left out {tally['left_out']} whose logs are not all readable." if tally["left_out"] else ""
    return Answer(f"Wrote {tally['exported']} decisions to {args.out}.{left_out}", dict(tally))
