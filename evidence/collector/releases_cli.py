"""The commands `history` and `deployed`. Neither needs Django or a database."""

import os
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from apeportal.commandline import Command, CommandResult, combine, warn
from apeportal.core.text import storable
from apeportal.errors import Invalid, Refusal, Unavailable
from evidence.collector import git
from evidence.collector.history import Shelf, default_branch, find_news, unnamed_repository
from evidence.collector.outbox import deliver, open_destination
from evidence.collector.signing import KEY_HELP, KeySigner, open_signer
from evidence.collector.state import State
from evidence.formats.addresses import algorithm_by_length, is_digest, read_digest, repository_name
from evidence.formats.releases import Deployment, Sent, read_predicate
from evidence.formats.statements import DEPLOYMENT, Resource, statement
from evidence.formats.values import moment, sha256
from evidence.registries.lookup import make_if_folder
from evidence.registries.protocol import EVIDENCE, Registry

signing_options = combine(
    click.option("--key", type=Path, metavar="KEY.pem", help=KEY_HELP),
    click.option("--to", metavar="URL", help="A registry or a portal. Default: $APEPORTAL_TO."),
)


def _named(to: str | None) -> str:
    if not (url := to or os.environ.get("APEPORTAL_TO")):
        raise Invalid("Give --to, or set APEPORTAL_TO.")
    return url


def _destination(to: str | None) -> Registry:
    url = _named(to)
    make_if_folder(url)
    return open_destination(State(), url, named=True)


def _already_sent(shelf: Shelf, portal_url: str | None, repository: str) -> Sent:
    """Where that cannot be told, everything is sent again, which is slower and as right."""
    from evidence.registries.portal import Portal  # httpx is slow to load

    asked = open_destination(State(), portal_url, named=True) if portal_url else shelf.registry
    if portal_url and not isinstance(asked, Portal):
        raise Invalid("--url is the portal's address, starting with https:// or http://.")
    if isinstance(asked, Portal):
        return msgspec.convert(asked.history_of(repository), Sent)
    try:
        return shelf.sent()
    except Unavailable:
        raise
    except Refusal as refusal:
        warn(f"What was sent before cannot be read, so everything is sent. {refusal}")
        return Sent()


@click.command(cls=Command)
@signing_options
@click.option("--branch", default="", metavar="NAME", help="The default branch. Default: the remote's, else this one.")
@click.option("--repository", default="", metavar="URL", help="Where it lives. Default: the remote named origin.")
@click.option(
    "--url",
    metavar="PORTAL",
    help="Ask this portal what it has, with $APEPORTAL_TOKEN. Without it, an OCI registry gets everything each time.",
)
@click.option("--all", "everything", is_flag=True, help="Send everything again, to mend a gap.")
def history(
    key: Path | None, to: str | None, branch: str, repository: str, url: str | None, everything: bool
) -> CommandResult:
    """Sign and upload this repository's new commit ids, parents and tags. It needs no database."""
    git.git("rev-parse", "--git-dir")  # outside a repository, fail with git's own message
    signer = open_signer(key, _named(to))
    branch, head = default_branch(branch)
    name = repository_name(repository) or signer.repository or git.repository() or unnamed_repository(head)
    public, portal = (signer.key.public, url) if isinstance(signer, KeySigner) else (None, url or signer.portal)
    shelf = Shelf(_destination(to), name, public)
    sent = _already_sent(shelf, portal, name)
    news = find_news(name, branch, head, Sent(time=sent.time, tags=sent.tags) if everything else sent)
    digests = []
    for time, envelope in news.signed(signer.sign, follows=None if everything else sent.latest):
        shelf.put(time, envelope)
        digests.append(sha256(envelope))
    if news.is_shallow:
        warn("This clone is shallow, so the history may have a gap. Run `git fetch --unshallow --tags` first.")
    counts = {kind: len(getattr(news.history, kind)) for kind in ("commits", "tags", "rewrites")}
    data = {"evidence": digests[-1], "parts": digests, "repository": name, "branch": branch, "head": head} | counts
    amounts = ", ".join(f"{kind} {count:,}" for kind, count in counts.items())
    return CommandResult(f"Evidence {digests[-1]} for {name}, with {branch} at {head[:10]}. Sent: {amounts}.", data)


def _deployed_resource(subject: str) -> Resource:
    """Takes a digest, or an image's reference that ends in one."""
    name, _, spelled = subject.strip().rpartition("@")
    digest = read_digest(spelled).removeprefix("sha512:")
    if not is_digest(digest):
        raise Invalid(f"{subject[:200]!r} is neither a full commit id nor an artifact's digest, such as sha256:….")
    return Resource(name, {algorithm_by_length(digest): digest})


@click.command(cls=Command)
@click.argument("environment", help="Such as production.")
@click.argument("subject", help="A full commit id, an artifact's digest, or IMAGE@sha256:DIGEST.")
@signing_options
@click.option(
    "--service", default="", metavar="NAME", help="Needed where several parts of one repository run side by side."
)
@click.option("--repository", default="", metavar="URL", help="Needed for a key that is limited to some repositories.")
@click.option("--at", metavar="TIME", help="Since when, in ISO 8601. Default: now.")
def deployed(
    environment: str, subject: str, key: Path | None, to: str | None, service: str, repository: str, at: str | None
) -> CommandResult:
    """Sign and upload that a commit or an artifact now runs in an environment. It needs no database.

    It replaces what ran there of the same repository and service.
    """
    resource = _deployed_resource(subject)
    now = datetime.now(UTC)
    time = now if at is None else moment(at)
    if time is None or time > now:
        raise Invalid("--at takes a time in the past, such as 2026-03-25T14:00Z.")
    if not environment.strip():
        raise Invalid("The environment's name is empty.")
    signer = open_signer(key, _named(to))
    name = repository_name(repository) or signer.repository
    deployment = Deployment(storable(environment.strip()), time, storable(service.strip()), name)
    predicate = msgspec.to_builtins(deployment)
    read_predicate(predicate, Deployment)  # refuses a name that the portal would not read
    envelope = signer.sign(statement(DEPLOYMENT, [resource], predicate))
    deliver(_destination(to), EVIDENCE, envelope)
    data = {"evidence": sha256(envelope), "environment": deployment.environment, "subject": resource.value}
    return CommandResult(f"Evidence {sha256(envelope)}: {resource.value[:10]} runs in {deployment.environment}.", data)
