"""The commands `impact`, `grep` and `advisory`."""

import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click
import msgspec

from apeportal.commandline import (
    Command,
    CommandResult,
    Group,
    combine,
    global_options,
    pass_actor,
    require_one_of,
    warn,
)
from apeportal.core.batching import batches
from apeportal.errors import Invalid, Unavailable
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.matching import read_term
from evidence.formats.osv import read_advisories
from evidence.formats.values import Json
from evidence.impact.activity import catch_up, executions_containing
from evidence.impact.advisories import add_advisories, decide_label
from evidence.impact.exports import ImpactExport
from evidence.impact.feeds import unwatch_feed, watch_feed
from evidence.impact.models import Feed
from evidence.impact.saved_searches import save_search
from evidence.impact.search.component_match import match_advisories
from evidence.impact.search.coverage import coverage, sentences
from evidence.impact.search.details import as_results, whereabouts_of
from evidence.impact.search.hits import BATCH, Hit, Search, read_status
from evidence.impact.search.query import ADVISORY, SELECTORS, SIGNER, Query, Scope
from evidence.impact.text_search import TextCoverage, logs_in, not_searched
from evidence.records.models import Log
from evidence.records.text_search import scan
from evidence.releases.whereabouts import MERGING, Whereabouts

SELECTOR_HELP = {
    "any": "A name of any of the kinds below, except a key or an advisory.",
    "harness": "The program that ran the agent, such as claude-code.",
    "agent": "An agent's name or id.",
    "model": "As requested or as resolved, with or without the provider's prefix: claude-opus-4 or 'anthropic/*'.",
    "mcp_server": "The label that logs give the server, such as postmark.",
    "tool": "Such as Bash. mcp:orders/list_routes and mcp__orders__list_routes are one tool, "
    "and 'mcp:*/list_routes' is that tool of any server.",
    "package": "nx in any ecosystem, or npm:nx, pkg:npm/nx, pypi:NAME, go:NAME or crates.io:NAME. "
    "remote:HOST is a server reached by address.",
    "skill": "A skill or slash command that a session loaded, with or without its plugin's prefix.",
    "plugin": "A plugin that a session loaded, with or without its marketplace: NAME or NAME@MARKETPLACE.",
    "context": "The address, file name or sha256 of a file that the agent was given.",
    SIGNER: "A key's name, or 8 or more digits of its fingerprint: finds what it signed evidence about. "
    "The key must have been added, and may be revoked.",
    ADVISORY: "The id or an alias of an advisory that was added, or an OSV file, which is not stored.",
}


def _flag(selector: str) -> str:
    return "--" + selector.replace("_", "-")


selector_options = combine(*(click.option(_flag(name), metavar="NAME", help=SELECTOR_HELP[name]) for name in SELECTORS))
scope_options = combine(
    click.option("--from", "since", metavar="DATE", help="The first UTC day or time: 2026-09-17 or 2026-09-17T08:30Z."),
    click.option(
        "--to",
        "until",
        metavar="DATE",
        help="The last UTC day or time, which is included. Whatever overlaps the window is in it.",
    ),
    click.option(
        "--repository",
        "repositories",
        metavar="PATTERN",
        multiple=True,
        help="Such as github.com/shop, shop/orders or 'shop/*'. Repeats.",
    ),
)


def _scope_parameters(since: str | None, until: str | None, repositories: tuple[str, ...]) -> Json:
    """The options under the API's names, which `Query` and `Scope` read."""
    return {"from": since, "to": until, "repository": list(repositories)}


def _is_file(advisory: str | None) -> bool:
    return bool(advisory and (Path(advisory).exists() or advisory.lower().endswith((".json", ".zip"))))


def _search_by_file(workspace: Workspace, query: Query, path: Path) -> Search:
    advisories = []
    for entry in read_advisories(path.read_bytes()):
        if isinstance(entry, Invalid):
            raise entry
        advisories.append(entry)
    is_behind = not catch_up(workspace)
    return Search(workspace, query, match_advisories(workspace, advisories), is_behind=is_behind)


def _write_export(actor: Actor, export: ImpactExport, out: Path) -> list[Path]:
    """Returns the files that it wrote. A large workbook is split into several."""
    written: list[Path] = []
    for ending, piece in export.pieces(actor):
        path = out.with_stem(out.stem + ending.partition(".")[0])
        with path.open("ab" if path in written else "wb") as file:
            file.write(piece)
        if path not in written:
            written.append(path)
    return written


def _where_line(where: Whereabouts) -> str:
    words = [MERGING[where.merged]]
    if where.releases:
        words.append(f"releases: {len(where.releases):,}, from {where.first_release}")
    if where.artifacts:
        words.append(f"artifacts: {len(where.artifacts):,}")
    if where.environments:
        words.append(f"runs in {', '.join(where.environments)}")
    if where.unknown_environments:
        words.append(f"unknown in {', '.join(where.unknown_environments)}")
    return "; ".join(words)


def _hit_lines(workspace: Workspace, hits: list[Hit]) -> list[str]:
    """A line for each hit that ends with where it went, and then each gap in the history once."""
    lines = []
    gaps: dict[str, None] = {}
    for batch in batches(hits, BATCH):
        for hit, where in zip(batch, whereabouts_of(workspace, batch), strict=True):
            lines.append(f"{_hit_line(hit)} ({_where_line(where)})" if hit.subject else _hit_line(hit))
            gaps |= dict.fromkeys(where.gaps)
    return [*lines, *gaps]


def _hit_line(hit: Hit) -> str:
    found = hit.subject or (f"execution {hit.execution}" if hit.execution else f"log {hit.logs[0]}")
    return f"{hit.status:<9} {found}  {hit.ended_at:%Y-%m-%d}  {hit.repository or '-'}  {hit.reasons[0].message}"


@click.command(cls=Command)
@selector_options
@click.option(
    "--versions",
    metavar="RANGE",
    help="Such as '>=1.0.16,<2', '1.0.16, 1.0.18', 1.x, ^1.2, ~1.2, ~=1.2, '1.0 - 1.4' or '<1.2 || >=2'. "
    "A bare 1.2 is exactly 1.2.0, a bare 21 is 21.x, and '1.0 - 1.4' includes 1.4.9.",
)
@scope_options
@click.option("--status", default="", help="affected or possible. Default: both.")
@click.option("--details", is_flag=True, help="With --json: add each hit's title, related logs and sign-offs.")
@click.option("--out", type=Path, metavar="FILE", help="Write the result as .csv, .xlsx or .json.")
@click.option("--save", is_flag=True, help="Run it again as evidence arrives, and notify.")
@pass_actor
def impact(
    actor: Actor,
    versions: str | None,
    since: str | None,
    until: str | None,
    repositories: tuple[str, ...],
    status: str,
    details: bool,
    out: Path | None,
    save: bool,
    **selectors: str | None,
) -> CommandResult:
    """Find the commits and sessions that a component touched.

    Give exactly one of the options that take a NAME. A * in a name stands for anything.
    """
    require_one_of({_flag(name): selectors[name] for name in SELECTORS})
    query = Query.read(selectors | {"versions": versions} | _scope_parameters(since, until, repositories))
    if not _is_file(selectors[ADVISORY]):
        search = Search.for_request(actor.workspace, query)
    elif save:
        raise Invalid("To save it, run `apeportal advisory add FILE`, then search by the advisory's id.")
    else:
        search = _search_by_file(actor.workspace, query, Path(str(selectors[ADVISORY])))
    wanted = read_status(status)
    covered = coverage(search)

    as_json = global_options().as_json
    hits = [hit for hit in search.hits() if wanted in ("", hit.status)] if as_json or not out else []
    data: Json = {"results": [], "next": None, "coverage": covered.as_json()}
    for batch in batches(hits if as_json else (), BATCH):
        data["results"] += as_results(search.workspace, batch, details=details)
    if save:
        data["saved_search"] = save_search(actor, search.query).pk

    if out:
        export = ImpactExport(search, out.suffix[1:].lower(), status)
        lines = [f"Wrote {path}." for path in _write_export(actor, export, out)]
        counts = export.counts
    else:
        lines = [] if as_json else _hit_lines(search.workspace, hits)
        counts = Counter(hit.status for hit in hits)
    lines += [f"{counts['affected']:,} affected, {counts['possible']:,} possible.", *sentences(covered)]
    return CommandResult("\n".join(lines), msgspec.to_builtins(data))


class TextCommand(Command):
    """Takes a text that starts with a hyphen but cannot be an option, such as `-42` or `-----BEGIN PRIVATE KEY`."""

    NO_OPTION = re.compile(r"\A(?:-[^= ]* |-[\d.]+$)")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        texts = [word for word in args if self.NO_OPTION.match(word)]
        if texts and "--" not in args:
            args = [*(word for word in args if word not in texts), "--", *texts]
        return super().parse_args(ctx, args)


@click.command(cls=TextCommand)
@click.argument("text", help="Taken literally. Put -- before a single word that starts with a hyphen.")
@scope_options
@pass_actor
def grep(actor: Actor, text: str, since: str | None, until: str | None, repositories: tuple[str, ...]) -> CommandResult:
    """Find the logs that contain a text, whatever its letter case, accents' composition or JSON escaping."""
    scope = Scope.read(_scope_parameters(since, until, repositories))
    logs = logs_in(actor.workspace, scope)
    readable = logs.filter(restricted=False, state=Log.State.PRESENT)
    damaged: list[Log] = []
    executions = executions_containing(actor.workspace, read_term(text), scope)
    digests = [log.digest for log, _ in scan(actor, [text], readable, damaged=damaged)]
    record(actor, "text.search", **scope.parameters)

    searched = readable.count() - len(damaged)
    skipped = not_searched(logs, damaged)
    summary = f"Found in {len(digests):,} of {searched:,} logs."
    if gaps := ", ".join(f"{count:,} {why}" for why, count in asdict(skipped).items() if count):
        summary += f" Not searched: {gaps}."
    if executions:
        summary += f" Also in events that are in no log, of executions: {', '.join(executions)}."
    warn(summary)
    data = {"logs": digests, "executions": executions, "coverage": asdict(TextCoverage(searched, skipped))}
    return CommandResult("\n".join(digests), data)


@click.group(cls=Group)
def advisory() -> None:
    """Add OSV advisories, watch a feed of them, and tie their packages to the labels in logs."""


@advisory.command("add")
@click.argument("file", type=Path, help="An OSV record, a JSON list of them, or a zip.")
@pass_actor
def advisory_add(actor: Actor, file: Path) -> CommandResult:
    """Add a record, a list of records or a zip."""
    # Imported here, since loading DRF would slow down every `impact` and `grep`.
    from evidence.impact.serializers import AddedAdvisoriesSerializer

    added = add_advisories(actor, file.read_bytes())
    for refusal in added.refusals:
        warn(refusal)
    return CommandResult(str(added), AddedAdvisoriesSerializer(added).data)


@advisory.command("watch")
@click.argument("url", help="An address that serves a file such as `advisory add` takes.")
@pass_actor
def advisory_watch(actor: Actor, url: str) -> CommandResult:
    """Read an address now, and every hour while the portal is up."""
    feed = watch_feed(actor, url)
    feed.refresh_from_db()
    if feed.error:
        raise Unavailable(f"{feed.error} It stays watched.")
    return CommandResult(f"Watching {feed.url}.", {"id": feed.pk})


@advisory.command("unwatch")
@click.argument("url", help="As it was given to `advisory watch`.")
@pass_actor
def advisory_unwatch(actor: Actor, url: str) -> CommandResult:
    """Stop reading an address. Its advisories stay."""
    unwatch_feed(actor, Feed.objects.of(actor.workspace).find(url=url))
    return CommandResult(f"No longer watching {url}.")


@advisory.command("label")
@click.argument("package", help="Such as npm:postmark-mcp.")
@click.argument("label", help="Such as postmark.")
@click.option("--reject", is_flag=True, help="Record that the label is not this package.")
@pass_actor
def advisory_label(actor: Actor, package: str, label: str, reject: bool) -> CommandResult:
    """Confirm that logs mean this package by that label."""
    decide_label(actor, package, label, not reject)
    return CommandResult(f"{label} is not {package}." if reject else f"{label} is {package}.")
