"""What a CI job needs to know of a pull request that is queued or merged."""

import re
from collections.abc import Iterator

from apeportal.errors import Invalid, Unavailable
from evidence.collector import git
from evidence.formats.json_records import read_records
from evidence.formats.values import Json, mapping, mappings, text
from evidence.registries.http import Http

QUEUE_BRANCH = re.compile(r"(?:^|/)gh-readonly-queue/.+/pr-(\d+)-[0-9a-f]+$")
LOGIN = re.compile(r"\w[\w.-]*", re.ASCII)
# In a public repository anyone can approve, to no effect.
INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
MOST_PAGES = 100


def queued_heads(branch: str) -> list[str]:
    """The last commits of the pull requests that a GitHub merge queue's branch holds. It fetches them."""
    if not QUEUE_BRANCH.search(branch):
        raise Invalid(f"{branch!r} is not a merge queue's branch, such as gh-readonly-queue/main/pr-7-COMMIT.")
    # Each pull request ahead of it has a branch of its own, which this one builds on.
    ahead = git.git("for-each-ref", "--merged=HEAD", "--format=%(refname)", "refs/remotes/origin/gh-readonly-queue")
    numbers = dict.fromkeys(found[1] for name in [*ahead.split(), branch] if (found := QUEUE_BRANCH.search(name)))
    heads = []
    for number in numbers:
        git.git("fetch", "--quiet", "origin", f"refs/pull/{number}/head")
        heads.append(git.commit_at("FETCH_HEAD").id)
    return heads


def kept_commits(span: str, merged: str) -> list[str]:
    """The range's commits as `merged` has them in its history, rebased or not.

    It leaves out the range's last commit and `merged` itself, whose evidence is for the whole range.
    """

    def identity(commit: git.Commit) -> tuple[object, ...]:
        return commit.email, commit.authored_at, commit.message.partition("\n")[0]

    base, dots, head = span.partition("..")
    if not dots:
        raise Invalid("A range is BASE..HEAD.")
    own = git.commits_in(span)
    landed = git.commits_in(f"{base}..{merged}")
    same = {identity(commit) for commit in own}
    whole = {git.commit_at(head).id, git.commit_at(merged).id}
    return [commit.id for commit in landed if identity(commit) in same and commit.id not in whole]


def _github_reviews(http: Http, number: int) -> Iterator[Json]:
    address = f"pulls/{number}/reviews?per_page=100"
    for _ in range(MOST_PAGES):
        reply = http.ask("GET", address)
        for record in read_records(b'{"reviews":%s}' % reply.body):
            yield from mappings(mapping(record.value).get("reviews"))
        if not (address := reply.next_page):
            return
    raise Unavailable("The pull request's reviews do not come to an end.")


def _github_approvers(http: Http, number: int, commit: str) -> list[str]:
    request = http.ask("GET", f"pulls/{number}").json
    if not request.get("merged") or request.get("merge_commit_sha") != commit:
        return []
    decisions = (review for review in _github_reviews(http, number) if review.get("state") != "COMMENTED")
    last = {text(mapping(review.get("user")).get("login")): review for review in decisions}
    head = mapping(request.get("head")).get("sha")
    return [
        login
        for login, review in last.items()
        if (review.get("state"), review.get("commit_id")) == ("APPROVED", head)
        and review.get("author_association") in INSIDERS
    ]


def _gitlab_approvers(http: Http, number: int, commit: str) -> list[str]:
    request = http.ask("GET", f"merge_requests/{number}").json
    results = (request.get(name) for name in ("merge_commit_sha", "squash_commit_sha", "sha"))
    if request.get("state") != "merged" or commit not in results:
        return []
    approvals = mappings(http.ask("GET", f"merge_requests/{number}/approvals").json.get("approved_by"))
    author = mapping(request.get("author")).get("username")
    names = (text(mapping(approval.get("user")).get("username")) for approval in approvals)
    return [name for name in names if name != author]


def _client(project_api: str, token: str) -> Http:
    return Http(f"{project_api.rstrip('/')}/", f"Bearer {token}")


def gitlab_fork(project_api: str, token: str, number: int) -> str:
    """The clone address of the fork that a merge request came from. Empty if it came from none, or that is deleted."""
    http = _client(project_api, token)
    request = http.ask("GET", f"merge_requests/{number}").json
    source = request.get("source_project_id")
    if not isinstance(source, int) or source == request.get("target_project_id"):
        return ""
    return text(http.ask("GET", f"../{source}").json.get("http_url_to_repo"))


def approvers(forge: str, project_api: str, token: str, number: int, commit: str) -> list[str]:
    """Who approved a pull request, each as `@login`. Nobody, unless the forge says that merging it made `commit`."""
    logins = (_github_approvers if forge == "github" else _gitlab_approvers)(
        _client(project_api, token), number, commit
    )
    return [f"@{login}" for login in logins if LOGIN.fullmatch(login)]
