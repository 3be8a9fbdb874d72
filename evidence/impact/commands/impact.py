"""Which commits and sessions did a component touch?"""

import argparse
from collections import Counter
from pathlib import Path

import msgspec

from apeportal.commandline import Answer
from apeportal.core.batching import batches
from apeportal.errors import Invalid
from evidence.formats.osv import read_advisories
from evidence.formats.values import Json
from evidence.impact.arguments import add_scope
from evidence.impact.exports import ImpactExport
from evidence.impact.saved_searches import save_search
from evidence.impact.search.component_match import match_advisories
from evidence.impact.search.coverage import coverage, sentences
from evidence.impact.search.hits import BATCH, Search, read_status, with_details
from evidence.impact.search.query import ADVISORY, SELECTORS, SIGNER, Query

EXAMPLES = {
    "any": "a name of any of the kinds below, except a key or an advisory; * stands for anything",
    "harness": "the program that ran the agent, such as claude-code",
    "agent": "an agent's name or id",
    "model": "such as claude-opus-4 or 'anthropic/*'",
    "mcp_server": "the name that logs give the server, such as postmark",
    "tool": "such as Bash or mcp:orders/list_routes",
    "package": "such as nx, npm:nx or pypi:requests",
    "context": "the address, file name or sha256 of a file that the agent was given",
    SIGNER: "a key's name, or at least 8 digits of its fingerprint",
    ADVISORY: "an OSV file, or the id of an advisory that was added",
}


def configure(parser: argparse.ArgumentParser) -> None:
    selectors = parser.add_mutually_exclusive_group(required=True)
    for selector in SELECTORS:
        selectors.add_argument("--" + selector.replace("_", "-"), metavar="NAME", help=EXAMPLES[selector])
    parser.add_argument("--versions", metavar="RANGE", help="such as '>=1.0.16,<2'")
    add_scope(parser)
    parser.add_argument("--status", default="", help="affected or possible; default: both")
    parser.add_argument("--details", action="store_true", help="with --json: add related logs and sign-offs")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the result as .csv, .xlsx or .json")
    parser.add_argument("--save", action="store_true", help="run it again as evidence arrives, and notify")


def _search(args: argparse.Namespace) -> Search:
    workspace, query = args.actor.workspace, Query.read(vars(args))
    if not args.advisory or not (Path(args.advisory).exists() or args.advisory.lower().endswith((".json", ".zip"))):
        return Search(workspace, query)
    if args.save:
        raise Invalid("To save it, run `apeportal advisory add FILE`, then search by the advisory's id.")
    records = []
    for entry in read_advisories(Path(args.advisory).read_bytes()):
        if isinstance(entry, Invalid):
            raise entry
        records.append(entry)
    return Search(workspace, query, match_advisories(workspace, records))


def _write(args: argparse.Namespace, search: Search) -> tuple[Counter[str], list[str]]:
    export, paths = ImpactExport(search, args.out.suffix[1:].lower(), args.status), []
    for end, piece in export.pieces(args.actor):
        path = args.out.with_stem(args.out.stem + end.partition(".")[0])
        with path.open("ab" if path in paths else "wb") as file:
            file.write(piece)
        paths.append(path)
    return export.counts, [f"Wrote {path}." for path in dict.fromkeys(paths)]


def run(args: argparse.Namespace) -> Answer:
    search, status = _search(args), read_status(args.status)
    covered = coverage(search)
    hits = [hit for hit in search.hits() if status in ("", hit.status)] if args.json or not args.out else []
    answer: Json = {"results": hits, "next": None, "coverage": covered}
    if args.details:
        answer["results"] = [
            e.as_json() for batch in batches(hits, BATCH) for e in with_details(search.workspace, batch)
        ]
    if args.save:
        answer["saved_search"] = save_search(args.actor, search.query).pk
    if args.out:
        counts, lines = _write(args, search)
    else:
        counts = Counter(hit.status for hit in hits)
        lines = [
            f"{hit.status:<9} {hit.subject or 'log ' + hit.logs[0]}  {hit.ended_at:%Y-%m-%d}  {hit.repository or '-'}  "
            + hit.reasons[0].message
            for hit in ([] if args.json else hits)
        ]
    lines += [f"{counts['affected']:,} affected, {counts['possible']:,} possible.", *sentences(covered)]
    return Answer("\n".join(lines), msgspec.to_builtins(answer))
