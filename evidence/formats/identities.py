"""The identity of a CI job: as its keyless certificate states it, and as someone trusts it."""

import re
from dataclasses import dataclass

from cryptography import x509

from apeportal.errors import Invalid
from evidence.formats.addresses import repository_name
from evidence.formats.dsse import Envelope
from evidence.formats.patterns import read_pattern
from evidence.formats.provenance import read_provenance
from evidence.formats.statements import GITHUB_RELEASES, read_claims

GITHUB_ACTIONS = "https://token.actions.githubusercontent.com"
# GitHub itself signs every repository's releases under this name.
GITHUB_ATTESTER = "https://dotcom.releases.github.com"
LONGEST_TERM = 500
# Fulcio's extensions, by their last number.
FULCIO = "1.3.6.1.4.1.57264.1"
ISSUER, BUILD_SIGNER, SOURCE_REPOSITORY, BUILD_CONFIG = 8, 9, 12, 18
ANY_REF = r"@(refs/.+|[0-9a-f]{40,64})"


@dataclass(frozen=True)
class Signer:
    """What a certificate says of its holder. It is only a claim until the bundle has verified."""

    issuer: str
    repository: str
    # The workflow that the run began with, and the one that signed. They differ when one calls another.
    workflow: str = ""
    signing_workflow: str = ""

    def __str__(self) -> str:
        if self.issuer == GITHUB_ATTESTER:
            return f"GitHub, for a release of {self.repository}"
        return f"{self.workflow or 'a job'} in {self.repository or 'no repository'}, by the word of {self.issuer}"


def _extension(certificate: x509.Certificate, number: int) -> str:
    """The text of one of Fulcio's extensions, which is a DER UTF8String, or nothing."""
    oid = x509.ObjectIdentifier(f"{FULCIO}.{number}")
    der = next((one.value.value for one in certificate.extensions if one.oid == oid), b"")
    if len(der) < 2 or der[0] != 0x0C:
        return ""
    length_bytes = der[1] - 0x80 if der[1] > 0x80 else 0
    return der[2 + length_bytes :].decode()


def _released_repository(envelope: Envelope) -> str:
    claims = read_claims(envelope.payload_type, envelope.payload)
    release = read_provenance(claims) if claims.predicate_type in GITHUB_RELEASES else None
    return release.repository if release else ""


def read_signer(certificate: x509.Certificate, envelope: Envelope) -> Signer:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    is_of_a_job = any(one.oid.dotted_string.startswith(f"{FULCIO}.") for one in certificate.extensions)
    if not is_of_a_job and names.get_values_for_type(x509.UniformResourceIdentifier) == [GITHUB_ATTESTER]:
        return Signer(GITHUB_ATTESTER, _released_repository(envelope))
    return Signer(
        _extension(certificate, ISSUER),
        repository_name(_extension(certificate, SOURCE_REPOSITORY)),
        _extension(certificate, BUILD_CONFIG),
        _extension(certificate, BUILD_SIGNER),
    )


@dataclass(frozen=True)
class Identity:
    issuer: str
    repository: str
    # A path in the repository or a whole address, perhaps with `@REF`, which may end in *. Empty for any workflow.
    workflow: str = ""

    def _is_workflow(self, signer: Signer) -> bool:
        file, at, ref = self.workflow.partition("@")
        ending = "@" + ".*".join(map(re.escape, ref.split("*"))) if at else ANY_REF
        if "://" in file:
            start, addresses = "", [signer.workflow, signer.signing_workflow]
        else:  # GitLab puts two slashes after the project
            start, addresses = f"https?://(?i:{re.escape(self.repository)})//?", [signer.workflow]
            addresses = [re.sub(r"^(https?://[^/:]+):\d+/", r"\1/", address) for address in addresses]
        return any(re.fullmatch(start + re.escape(file) + ending, address) for address in addresses)

    def difference(self, signer: Signer) -> str:
        """Which term the signer does not meet, or nothing. Whoever may run any workflow may also make a release."""
        is_release = (self.issuer, signer.issuer) == (GITHUB_ACTIONS, GITHUB_ATTESTER)
        if self.issuer != signer.issuer and not is_release:
            return "issuer"
        if self.repository != signer.repository:
            return "repository"
        return "workflow" if self.workflow and not self._is_workflow(signer) else ""


def read_identity(issuer: str, repository: str, workflow: str = "") -> Identity:
    """Checks the terms that someone typed."""
    issuer, workflow = issuer.strip(), workflow.strip()
    if len(issuer) > LONGEST_TERM or not issuer.isprintable() or not re.fullmatch(r"https?://[^\s@*]+", issuer):
        raise Invalid(f"The issuer is an address, such as {GITHUB_ACTIONS} or https://gitlab.com.")
    name = read_pattern(repository)
    if "*" in name or name.count("/") < 2:
        raise Invalid("An identity has one whole repository, such as https://github.com/acme/orders.")
    is_workflow = re.fullmatch(r"[^@*/][^@*]*(@(refs/[^*]+\*?|[0-9a-f]{40,64}))?", workflow)
    if workflow and not (is_workflow and len(workflow) <= LONGEST_TERM and workflow.isprintable()):
        raise Invalid(
            "The workflow is a file's path or address, and perhaps a whole ref, which may end in *: "
            ".github/workflows/build.yml@refs/heads/main."
        )
    return Identity(issuer, name, workflow)
