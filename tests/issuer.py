"""An issuer of OIDC tokens on loopback, with the claims that GitHub and GitLab document for their jobs."""

import contextlib
import functools
import secrets
import threading
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from tests.fakes import serving

WORKFLOW = ".github/workflows/apeportal.yml"


@functools.cache
def rsa_key(name):
    return rsa.generate_private_key(65537, 2048)


def github_claims(workflow=f"{WORKFLOW}@refs/heads/main", repository="Shop/Orders", **more):
    own = {"workflow_ref": f"{repository}/{workflow}", "job_workflow_ref": f"{repository}/{workflow}"}
    run = {"ref": workflow.partition("@")[2], "event_name": "push", "run_id": str(secrets.randbelow(10**9))}
    return (
        {"sub": f"repo:{repository}:pull_request", "repository": repository, "repository_id": "42"} | own | run | more
    )


def gitlab_claims(**more):
    project = {
        "project_path": "shop/orders",
        "project_id": "42",
        "job_project_path": "shop/orders",
        "job_project_id": "42",
    }
    config = "git.example.com/shop/orders//.gitlab-ci.yml@refs/heads/main"
    run = {"job_id": "302", "pipeline_source": "push", "ref_protected": "true"}
    return project | {"ci_config_ref_uri": config} | run | more


class Issuer:
    """It publishes `keys`, and signs with the last. It gives `failure` if that is set, and stalls unless `running`."""

    def __init__(self):
        self.url, self.keys, self.failure, self.fetches = "", ["first"], None, 0
        self.running, self.jobs = threading.Event(), {}
        self.running.set()

    def token(self, claims, key=None, kid=None, **more):
        now = int(time.time())
        usual = {"iss": self.url, "jti": secrets.token_hex(16), "iat": now, "nbf": now - 5, "exp": now + 300}
        given = {name: value for name, value in (usual | claims | more).items() if value is not None}
        key = key or self.keys[-1]
        return jwt.encode(given, rsa_key(key), "RS256", {"kid": kid or key})

    def runner(self, claims):
        """The variables with which a GitHub job asks for its tokens."""
        self.jobs[credential := secrets.token_hex(8)] = claims
        address = f"{self.url}/idtoken?api-version=2.0"
        return {"ACTIONS_ID_TOKEN_REQUEST_URL": address, "ACTIONS_ID_TOKEN_REQUEST_TOKEN": credential}

    def __call__(self, request):
        if request.path == "/idtoken":
            claims = self.jobs.get(request.headers["Authorization"].split()[1])
            if claims is None or "api-version" not in request.query:
                return 401, {}
            return 200, {"value": self.token({"aud": request.query["audience"][0]} | claims)}
        self.running.wait()
        if self.failure:
            return self.failure
        if request.path == "/.well-known/openid-configuration":
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/.well-known/jwks"}
        self.fetches += 1
        published = [
            RSAAlgorithm.to_jwk(rsa_key(name).public_key(), as_dict=True) | {"kid": name} for name in self.keys
        ]
        return 200, {"keys": published}


@contextlib.contextmanager
def serving_issuer():
    with serving(issuer := Issuer()) as host:
        issuer.url = f"http://{host}"
        yield issuer
        issuer.running.set()
