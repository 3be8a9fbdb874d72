"""CI jobs that have no key and no stored token.

1. `sign_in` takes a job's OIDC token, once, and lets a secret of the job's choosing stand for it.
2. `actor_for` finds, at each call, the trusted identities that the job still fits.
3. `sign_for_job` signs a statement with the portal's key, and names the identity in it. `verification` then counts
   it as that identity's, and not as the portal's.
"""

import re
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apeportal.accounts.actions import token_hash
from apeportal.core import budget
from apeportal.core.text import printable
from apeportal.errors import Forbidden, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.addresses import portal_parts, repository_name
from evidence.formats.id_tokens import has_protected_steps, read_job, run_of
from evidence.formats.identities import Signer
from evidence.formats.statements import DEPLOYMENT, HISTORY, Claims, EvidenceKind
from evidence.formats.values import Json, canonical, sha256, text, timestamp
from evidence.records import issuers
from evidence.records.identities import pin_repository
from evidence.records.keys import sign_statement
from evidence.records.models import JobSignIn, Purpose, TrustedKey
from evidence.records.parse import unsigned_statement
from evidence.records.verification import identity_of, purposes_for

SECRET = re.compile(r"job_[0-9a-f]{64}")
# A sign-in lasts as long as its token, which on GitLab is as long as the job may run.
SHORTEST_SECONDS = 3600
LONGEST_SECONDS = 32 * 24 * 3600
LONGEST_QUOTED = 200
MOST_NAMED = 3


@dataclass(frozen=True)
class JobActor(Actor):
    job: Signer = field(kw_only=True)
    run: Json = field(kw_only=True, compare=False)
    # The identities that let it ask the gate, and those of them that also let it upload and sign.
    identities: list[TrustedKey] = field(kw_only=True, compare=False)
    signing: list[TrustedKey] = field(kw_only=True, compare=False)

    @property
    def name(self) -> str:
        return f"(job of {(self.signing or self.identities)[0].name})"

    @property
    def limitation(self) -> str:
        """Why it may not upload and sign, or nothing."""
        if self.signing:
            return ""
        causes = (f"{key.name} {_why_not_signing(key, self.job, self.run)}." for key in self.identities[:MOST_NAMED])
        return " ".join(["This job may only ask the gate.", *(f"The identity {cause}" for cause in causes)])

    def require_signing(self) -> None:
        if self.limitation:
            raise Forbidden(self.limitation)


def _trusted_identities(workspace: Workspace, **terms: object) -> list[TrustedKey]:
    trusted = TrustedKey.objects.of(workspace).filter(retired_at=None, revoked_at=None)
    return list(trusted.filter(identity__contains=terms).order_by("pk"))


def _why_not_signing(key: TrustedKey, job: Signer, run: Json) -> str:
    """What keeps an identity from signing for a job that fits it somewhere, or nothing."""
    identity = identity_of(key)
    if key.purposes == [Purpose.GATE]:
        return "is trusted only --for gate"
    if term := identity.difference(job):
        return f"has another {'ref' if term == 'workflow' else term}"
    if identity.is_called_from_elsewhere(job):
        return "names a workflow that this run only called, from another ref. Trust the calling workflow instead"
    # An environment is no proof: a forge makes one, open to every branch, as soon as a job names it.
    if not identity.has_ref and not has_protected_steps(job, run):
        return "names no workflow with a ref, and a branch could have edited this job"
    return ""


def _actor(workspace: Workspace, job: Signer, run: Json) -> JobActor:
    named = _trusted_identities(workspace, issuer=job.issuer, repository=job.repository)
    # A merge queue runs the same file from a branch of its own, and must be able to ask.
    differences = {key: identity_of(key).anywhere().difference(job) for key in named}
    fitting = [key for key, term in differences.items() if not term]
    if not fitting:
        near = "".join(f" {key.name} has another {term}." for key, term in list(differences.items())[:MOST_NAMED])
        raise Forbidden(f"No trusted identity fits {job}.{near}")
    signing = [key for key in fitting if not _why_not_signing(key, job, run)]
    limits: dict[str, tuple[str, ...]] = {Role.COLLECTOR: (job.repository,)}
    return JobActor(
        workspace, frozenset(limits), "token", limits=limits, job=job, run=run, identities=fitting, signing=signing
    )


def actor_for(signed_in: JobSignIn) -> JobActor:
    return _actor(signed_in.workspace, Signer(**signed_in.signer), signed_in.run)


def find_sign_in(secret: str) -> JobSignIn | None:
    current = JobSignIn.objects.filter(expires_at__gt=timezone.now())
    return current.select_related("workspace").filter(hash=token_hash(secret)).first()


def _workspace_meant(claims: Json) -> Workspace | None:
    """A token's one audience is the portal's address, or that of a workspace in it."""
    audience = claims.get("aud")
    if isinstance(audience, list) and len(audience) == 1:
        [audience] = audience
    origin, name = portal_parts(text(audience))
    own = [settings.PUBLIC_URL.lower()]
    if urlsplit(settings.PUBLIC_URL).hostname == "localhost":
        own.append(own[0].replace("localhost", "127.0.0.1"))
    if origin not in own:
        given = printable(str(audience)[:LONGEST_QUOTED])
        raise Forbidden(f"The token's audience is {given}, and must be {settings.PUBLIC_URL} alone.")
    return Workspace.objects.filter(name=name or "default").first()


def _shown_job(token: str) -> tuple[Workspace, Signer, Json]:
    """The workspace that the token is meant for, its job, and its verified claims."""
    claimed = issuers.unverified_claims(token)
    workspace = _workspace_meant(claimed)
    issuer = printable(text(claimed.get("iss"))[:LONGEST_QUOTED])
    if not workspace or not (trusted := _trusted_identities(workspace, issuer=issuer)):
        raise Forbidden(f"No trusted identity has the issuer {issuer}. An admin adds one with `trust identity`.")
    claims = issuers.verified_claims(token, identity_of(trusted[0]).issuer)
    repositories = [identity_of(key).repository for key in trusted]
    jobs = [read_job(claims, host) for host in dict.fromkeys(name.partition("/")[0] for name in repositories)]
    job = next((job for job in jobs if job.repository in repositories), jobs[0])
    return workspace, replace(job, time=timestamp(timezone.now())), claims


def sign_in(token: str, secret: str) -> tuple[JobSignIn, JobActor]:
    """A job that has signed in can repeat this with the same secret, which nobody who only saw its token has."""
    if not SECRET.fullmatch(secret):
        raise Invalid("The secret is job_ and 64 random hexadecimal digits.")
    if known := find_sign_in(secret):
        return known, actor_for(known)
    workspace, job, claims = _shown_job(token)
    actor = _actor(workspace, job, run_of(claims))
    now = timezone.now()
    seconds = int(claims["exp"]) + issuers.SKEW_SECONDS - int(now.timestamp()) + 1
    if seconds > LONGEST_SECONDS:
        raise Forbidden("The token lasts longer than any job does.")
    JobSignIn.objects.filter(expires_at__lt=now).delete()
    try:
        with transaction.atomic():
            signed_in = JobSignIn.objects.create(
                workspace=workspace,
                spent=sha256(canonical([job.issuer, claims["jti"]])),
                hash=token_hash(secret),
                signer=asdict(job),
                run=actor.run,
                expires_at=now + timedelta(seconds=max(seconds, SHORTEST_SECONDS)),
            )
    except IntegrityError:
        if known := find_sign_in(secret):  # two commands of one job, at once
            return known, actor_for(known)
        raise Forbidden("This token has been used already. Run the job again, for a new one.") from None
    record(actor, "ci.sign-in", job.repository, workflow=job.workflow, **actor.run)
    for key in actor.identities:
        pin_repository(actor, key, job.repository_id)
    return signed_in, actor


def masking_key(actor: JobActor) -> str:
    """The same for each run, so that a job that runs again masks a log into the same bytes."""
    place = f"{actor.workspace.uuid} {actor.job.repository}"
    return salted_hmac("apeportal.placeholders", place, algorithm="sha256").hexdigest()


def asked_repository(actor: Actor, address: str) -> str:
    """The repository that a call is about. For a job that is its own, whether or not it says so."""
    if not isinstance(actor, JobActor):
        return address
    if address and repository_name(address) != actor.job.repository:
        named = printable(repository_name(address)[:LONGEST_QUOTED])
        raise Forbidden(f"This job runs in {actor.job.repository}, and cannot act for {named}.")
    return actor.job.repository


def _repositories_in(claims: Claims) -> list[str]:
    if claims.kind == EvidenceKind.PROCESS:
        return [subject.repository for subject in claims.subjects if subject.is_commit]
    if claims.predicate_type in (HISTORY, DEPLOYMENT):
        return [text(claims.predicate.get("repository"))]
    raise Forbidden("The portal signs only process evidence, histories and deployments for a job.")


def sign_for_job(actor: JobActor, data: bytes) -> bytes:
    """Signs a statement on a job's word, and returns the envelope without storing it."""
    actor.require_signing()
    content, claims = budget.run(unsigned_statement, data, settings.APE_PREDICATE_TYPES)
    for repository in _repositories_in(claims):
        if not repository:
            raise Invalid(f"The statement must name its repository, {actor.job.repository}.")
        asked_repository(actor, repository)
    [purpose] = purposes_for(claims)
    identity = next((key for key in actor.signing if purpose in key.purposes), None)
    if identity is None:
        raise Forbidden(f"The identity {actor.signing[0].name} is not trusted --for {purpose}.")
    content["predicate"] = claims.predicate | {dsse.CI_JOB: {"identity": identity.fingerprint} | actor.job.as_json()}
    envelope = sign_statement(actor.workspace, content)
    record(actor, "ci.sign", sha256(envelope), identity=identity.name, **actor.run)
    return envelope
