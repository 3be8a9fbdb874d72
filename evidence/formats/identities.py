"""The identity of a CI job: as its keyless certificate or its OIDC token states it, and as someone trusts it."""

import re
from dataclasses import dataclass, replace

from cryptography import x509

from apeportal.errors import Invalid
from evidence.formats.addresses import repository_name
from evidence.formats.dsse import Envelope
from evidence.formats.patterns import read_pattern
from evidence.formats.provenance import read_provenance
from evidence.formats.statements import GITHUB_RELEASES, read_claims
from evidence.formats.values import Json, canonical, sha256, text, timestamp

GITHUB_ACTIONS = "https://token.actions.githubusercontent.com"
# GitHub itself signs every repository's releases under this name.
GITHUB_ATTESTER = "https://dotcom.releases.github.com"
LONGEST_TERM = 500
# Fulcio's extensions, by their last number.
FULCIO = "1.3.6.1.4.1.57264.1"
ISSUER, BUILD_SIGNER, SOURCE_REPOSITORY, REPOSITORY_ID, BUILD_CONFIG, ENVIRONMENT = 8, 9, 12, 15, 18, 23
# Before 2023 a certificate had only these, as plain text, and only for GitHub.
OLD_ISSUER, OLD_REPOSITORY = 1, 5
# The part of a workflow's address that follows its repository, on GitHub or GitLab.
IN_REPOSITORY = re.compile(r"/\.github/workflows/.*|(?<!:)//.*")
ANY_REF = r"@(refs/.+|[0-9a-f]{40,64})"


@dataclass(frozen=True)
class Signer:
    """What a certificate or a token says of its holder. It is only a claim until that has verified."""

    issuer: str
    repository: str
    # The workflow that the run began with, and the one that signed. They differ when one calls another.
    workflow: str = ""
    signing_workflow: str = ""
    # The forge's number for the repository. A name can pass to another repository, and a number cannot.
    repository_id: str = ""
    environment: str = ""
    # When it got its certificate, or showed its token.
    time: str = ""

    def as_json(self) -> Json:
        """What is the same for each run of the job, so that one that runs again makes the same statement."""
        said = {
            "issuer": self.issuer,
            "repository": self.repository,
            "repositoryId": self.repository_id,
            "workflow": self.workflow,
            "signingWorkflow": self.signing_workflow,
            "environment": self.environment,
        }
        return {name: value for name, value in said.items() if value}

    def __str__(self) -> str:
        if self.issuer == GITHUB_ATTESTER:
            return f"GitHub, for a release of {self.repository}"
        return f"{self.workflow or 'a job'} in {self.repository or 'no repository'}, by the word of {self.issuer}"


def _extension(certificate: x509.Certificate, number: int) -> str:
    """The text of one of Fulcio's extensions, which is a DER UTF8String, or nothing."""
    oid = x509.ObjectIdentifier(f"{FULCIO}.{number}")
    der = next((one.value.value for one in certificate.extensions if one.oid == oid), b"")
    if number < ISSUER:
        return der.decode()
    if len(der) < 2 or der[0] != 0x0C:
        return ""
    length_bytes = der[1] - 0x80 if der[1] > 0x80 else 0
    return der[2 + length_bytes :].decode()


def _release_signer(envelope: Envelope) -> Signer:
    claims = read_claims(envelope.payload_type, envelope.payload)
    release = read_provenance(claims) if claims.predicate_type in GITHUB_RELEASES else None
    number = text(claims.predicate.get("repositoryId"))
    return Signer(GITHUB_ATTESTER, release.repository if release else "", repository_id=number)


def _signer(certificate: x509.Certificate, envelope: Envelope) -> Signer:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    addresses = names.get_values_for_type(x509.UniformResourceIdentifier)
    is_of_a_job = any(one.oid.dotted_string.startswith(f"{FULCIO}.") for one in certificate.extensions)
    if not is_of_a_job and addresses == [GITHUB_ATTESTER]:
        return _release_signer(envelope)
    old_name = "" if _extension(certificate, SOURCE_REPOSITORY) else _extension(certificate, OLD_REPOSITORY)
    if old_name and _extension(certificate, OLD_ISSUER) == GITHUB_ACTIONS:
        return Signer(
            GITHUB_ACTIONS, repository_name(f"github.com/{old_name}"), signing_workflow=next(iter(addresses), "")
        )
    return Signer(
        _extension(certificate, ISSUER),
        repository_name(_extension(certificate, SOURCE_REPOSITORY)),
        _extension(certificate, BUILD_CONFIG),
        _extension(certificate, BUILD_SIGNER),
        _extension(certificate, REPOSITORY_ID),
        _extension(certificate, ENVIRONMENT),
    )


def read_signer(certificate: x509.Certificate, envelope: Envelope) -> Signer:
    return replace(_signer(certificate, envelope), time=timestamp(certificate.not_valid_before_utc))


@dataclass(frozen=True)
class Identity:
    issuer: str
    repository: str
    # A path in the repository or a whole address, perhaps with `@REF`, which may end in *. Empty for any workflow.
    workflow: str = ""
    # These too are empty for any.
    environment: str = ""
    repository_id: str = ""
    # Set where the same job was trusted before, and withdrawn: what it signed until then must not count again.
    since: str = ""

    def __str__(self) -> str:
        place = f" in the environment {self.environment}" if self.environment else ""
        return f"{self.workflow or 'any workflow'}{place}, by the word of {self.issuer}"

    @property
    def fingerprint(self) -> str:
        """It stays the same when the repository's id is pinned."""
        terms = {"issuer": self.issuer, "repository": self.repository, "workflow": self.workflow}
        rarer = {name: value for name in ("environment", "since") if (value := getattr(self, name))}
        return sha256(canonical(terms | rarer))

    @property
    def has_ref(self) -> bool:
        return "@" in self.workflow

    def anywhere(self) -> "Identity":
        """The same workflow, on any ref and in any environment."""
        return replace(self, workflow=self.workflow.partition("@")[0], environment="")

    @property
    def _ending(self) -> str:
        """The pattern of what follows a workflow's file in its address."""
        _, at, ref = self.workflow.partition("@")
        return "@" + ".*".join(map(re.escape, ref.split("*"))) if at else ANY_REF

    def is_called_from_elsewhere(self, signer: Signer) -> bool:
        """Whether the run began on another ref, which chose this workflow's inputs and what it checks out."""
        return self.has_ref and not re.fullmatch("[^@]*" + self._ending, signer.workflow)

    def _is_workflow(self, signer: Signer) -> bool:
        file = self.workflow.partition("@")[0]
        if "://" in file:
            # A repository's name is the same in any case, and a file's is not.
            place = IN_REPOSITORY.sub("", file)
            start, addresses = f"(?i:{re.escape(place)})", [signer.workflow, signer.signing_workflow]
            file = file.removeprefix(place)
        else:  # GitLab puts two slashes after the project
            start, addresses = f"https?://(?i:{re.escape(self.repository)})//?", [signer.workflow]
            addresses = [re.sub(r"^(https?://[^/:]+):\d+/", r"\1/", address) for address in addresses]
        return any(re.fullmatch(start + re.escape(file) + self._ending, address) for address in addresses)

    def difference(self, signer: Signer) -> str:
        """Which term the signer does not meet, or nothing. Whoever may run any workflow may also make a release."""
        is_release = (self.issuer, signer.issuer) == (GITHUB_ACTIONS, GITHUB_ATTESTER)
        if self.issuer != signer.issuer and not is_release:
            return "issuer"
        if self.repository != signer.repository:
            return "repository"
        if self.repository_id not in ("", signer.repository_id):
            return "repository id"
        if self.workflow and not self._is_workflow(signer):
            return "workflow"
        if self.environment and self.environment.casefold() != signer.environment.casefold():
            return "environment"
        return "start" if signer.time < self.since else ""


def read_identity(
    issuer: str, repository: str, workflow: str = "", environment: str = "", repository_id: str = ""
) -> Identity:
    """Checks the terms that someone typed."""
    issuer, workflow, environment = issuer.strip().rstrip("/"), workflow.strip(), environment.strip()
    if len(issuer) > LONGEST_TERM or not issuer.isprintable() or not re.fullmatch(r"https?://[^\s@*]+", issuer):
        raise Invalid(f"The issuer is an address, such as {GITHUB_ACTIONS} or https://gitlab.com.")
    name = read_pattern(repository)
    if "*" in name or name.count("/") < 2:
        raise Invalid("An identity has one whole repository, such as https://github.com/acme/orders.")
    is_workflow = re.fullmatch(r"[^@*/][^@*]*(@(refs/([^*]+|[^*]*\*)|[0-9a-f]{40,64}))?", workflow)
    if workflow and not (is_workflow and len(workflow) <= LONGEST_TERM and workflow.isprintable()):
        raise Invalid(
            "The workflow is a file's path or address, and perhaps a whole ref, which may end in *: "
            ".github/workflows/build.yml@refs/heads/main."
        )
    if len(environment) > LONGEST_TERM or not environment.isprintable():
        raise Invalid(f"An environment's name is one line of up to {LONGEST_TERM} characters.")
    if not re.fullmatch(r"[0-9]{0,20}", repository_id):
        raise Invalid("A repository's id is the forge's number for it, such as 804070735.")
    return Identity(issuer, name, workflow, environment, repository_id)
