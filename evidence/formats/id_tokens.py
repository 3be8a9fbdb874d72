"""What the OIDC token of a GitHub or GitLab job says of it."""

from dataclasses import replace

from apeportal.errors import Invalid
from evidence.formats.identities import Signer
from evidence.formats.values import Json, text

# They differ from run to run, so they go into the trail and into no statement.
RUN_CLAIMS = (
    *("sha", "ref"),
    *("event_name", "run_id", "run_attempt", "actor"),  # GitHub's
    *("pipeline_source", "job_id", "user_login", "project_path", "ref_protected"),  # GitLab's
)
LONGEST_CLAIM = 1000


def _claim(claims: Json, name: str) -> str:
    value = text(claims.get(name))
    if len(value) > LONGEST_CLAIM or not value.isprintable():
        raise Invalid(f"The token's {name} cannot be read.")
    return value


def run_of(claims: Json) -> Json:
    return {name: value for name in RUN_CLAIMS if (value := _claim(claims, name))}


def has_protected_steps(job: Signer, run: Json) -> bool:
    """Whether the token shows that pushing a branch is not enough to write the job's steps.

    Only GitLab's can. GitHub calls every branch protected as soon as any ruleset covers them all.
    """
    if run.get("pipeline_source") == "merge_request_event" and not job.workflow:
        return True  # GitLab names no file that is kept outside the project
    is_own_ref = run.get("project_path", "").lower() == job.repository.partition("/")[2]
    return is_own_ref and run.get("ref_protected") == "true"


def _github_job(claims: Json, host: str) -> Signer:
    started, signing = (_claim(claims, name) for name in ("workflow_ref", "job_workflow_ref"))
    return Signer(
        issuer=claims["iss"],
        repository=f"{host}/{_claim(claims, 'repository')}".lower(),
        workflow=started and f"https://{host}/{started}",
        signing_workflow=signing and f"https://{host}/{signing}",
        repository_id=_claim(claims, "repository_id"),
    )


def _gitlab_job(claims: Json, host: str) -> Signer:
    # When a member runs a fork's merge request here, `project_path` is the fork's, and so is the branch's name.
    project = "job_project" if "job_project_path" in claims else "project"
    workflow = _claim(claims, "ci_config_ref_uri")
    if claims.get(f"{project}_path") != claims.get("project_path"):
        workflow = workflow.replace("@refs/", "@refs/fork/", 1)
    return Signer(
        issuer=claims["iss"],
        repository=f"{host}/{_claim(claims, f'{project}_path')}".lower(),
        workflow=workflow and f"https://{workflow}",
        repository_id=_claim(claims, f"{project}_id"),
    )


def read_job(claims: Json, host: str) -> Signer:
    """The job, as its certificate would have it. A token does not name its repository's `host`, so the caller does."""
    if "repository" not in claims and "project_path" not in claims:
        raise Invalid("The token names no repository, as those of GitHub's and GitLab's jobs do.")
    job = _github_job(claims, host) if "repository" in claims else _gitlab_job(claims, host)
    return replace(job, environment=_claim(claims, "environment"))
