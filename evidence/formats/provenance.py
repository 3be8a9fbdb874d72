"""Which commit an artifact was built from, as SLSA provenance or a GitHub release attestation says."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evidence.formats.addresses import is_digest, read_digest, repository_name
from evidence.formats.statements import GITHUB_RELEASES, Claims, Resource
from evidence.formats.values import Json, mapping, mappings, text

BUILDKIT_V02 = "https://mobyproject.org/buildkit@v1#metadata"


@dataclass(frozen=True)
class Provenance:
    repository: str
    # A release attestation may give an annotated tag's id here.
    commit: str
    artifacts: list[Resource]
    # The release that the artifacts belong to. Only a release attestation vouches for one.
    tag: str = ""


def _at(value: Any, *path: str) -> Json:
    for step in path:
        value = mapping(value).get(step)
    return mapping(value)


def _commit_of(resource: Json) -> str:
    digests = {name.lower(): read_digest(text(value)) for name, value in _at(resource, "digest").items()}
    if is_digest(commit := digests.get("gitcommit", ""), "gitCommit"):
        return commit
    uri = text(resource.get("uri"))
    is_download = uri.startswith("pkg:") and not uri.startswith("pkg:github/")
    # GitLab's runner writes a commit id as a sha256.
    return next(
        (digests[n] for n in ("sha1", "sha256") if is_digest(digests.get(n, ""), "sha1") and not is_download), ""
    )


def _sources(predicate: Json) -> Iterator[tuple[str, str]]:
    """Each address and commit that could be the source, the likeliest first. Some commits are empty."""
    definition = _at(predicate, "buildDefinition")
    parameters = _at(definition, "externalParameters")
    # BuildKit fetched this one itself, whereas `vcs` is its client's word.
    for configured in (_at(predicate, "invocation", "configSource"), _at(parameters, "configSource")):
        yield text(configured.get("uri")), _commit_of(configured)
    for vcs in (
        _at(predicate, "runDetails", "metadata", "buildkit_metadata", "vcs"),
        _at(predicate, "metadata", BUILDKIT_V02, "vcs"),
    ):
        revision = read_digest(text(vcs.get("revision"))).removesuffix("-dirty")
        yield text(vcs.get("source")), revision if is_digest(revision, "gitCommit") else ""
    # A build from a folder fetches only its dependencies, and they must not pass for its source.
    if _at(predicate, "invocation", "parameters").get("locals") or _at(parameters, "request").get("locals"):
        return
    named = _at(parameters, "workflow").get("repository") or _at(parameters, "source").get("uri")
    own = repository_name(text(named or parameters.get("source")))
    inputs = mappings(definition.get("resolvedDependencies")) + mappings(predicate.get("materials"))
    for resource in inputs:
        if not own or repository_name(text(resource.get("uri"))) == own:
            yield text(resource.get("uri")), _commit_of(resource)


def _read_release(claims: Claims) -> Provenance | None:
    tagged = next((one for one in claims.subjects if one.is_commit and one.uri.startswith("pkg:github/")), None)
    if tagged is None:
        return None
    assets = [subject for subject in claims.subjects if subject is not tagged]
    return Provenance(tagged.repository, tagged.value, assets, text(claims.predicate.get("tag")))


def read_provenance(claims: Claims) -> Provenance | None:
    """None if the statement names no commit."""
    if claims.predicate_type in GITHUB_RELEASES:
        return _read_release(claims)
    for address, commit in _sources(claims.predicate):
        if commit:
            return Provenance(repository_name(address), commit, claims.subjects)
    return None
