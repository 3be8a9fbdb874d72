"""Runs the shipped CI jobs' own scripts, with the variables that a forge gives for an event."""

import os
import re
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.issuer import github_claims, gitlab_claims
from tests.programs import MANAGE

JOBS = Path(__file__).parent.parent / "evidence/collector/ci"
REPOSITORY = "https://git.example.com/shop/orders"
PINNED = f"apeportal-collector @ git+file:///nowhere@{'a' * 40}#subdirectory=packages/collector"


def evaluate(expression, contexts):
    """As much of GitHub's expressions as the jobs use. A member that is absent is null."""

    def member(path):
        value = contexts
        for name in path.split("."):
            value = (value or {}).get(name)
        return value

    python = re.sub(
        r"'[^']*'|([a-z]+(?:\.\w+)+)", lambda word: repr(member(word[1])) if word[1] else word[0], expression
    )
    return eval(python.replace("&&", " and ").replace("||", " or "), {"always": lambda: True})


class Runner:
    """A machine that has the key and a fresh clone of `remote`, but nothing of a developer's."""

    def __init__(self, folder, remote, key, to, portal_url, token):
        self.folder, self.remote = folder / "runner", remote
        self.folder.mkdir()
        programs = {"apeportal": f'exec {shlex.join([sys.executable, str(MANAGE)])} "$@"', "pipx": ":", "pip": ":"}
        for name, script in programs.items():
            (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / name).chmod(0o755)
        self.variables = {"APEPORTAL_PACKAGE": PINNED, "APEPORTAL_TO": to, "APEPORTAL_URL": portal_url}
        self.secrets = {"APEPORTAL_TOKEN": token}
        # Those of the environment "apeportal".
        self.guarded = {"APEPORTAL_SIGNING_KEY": key}
        self.issuer = None

    def forget_secrets(self, issuer):
        """From now on its jobs have only this issuer's OIDC tokens."""
        self.issuer, self.secrets, self.guarded = issuer, {}, {}
        del self.variables["APEPORTAL_TO"]

    def _run(self, shell, scripts, commit, status):
        clone = self.folder / secrets.token_hex(4)
        machine = {"HOME": str(self.folder), "PATH": f"{self.folder}:{os.defpath}", "GIT_ALLOW_PROTOCOL": "file"}
        machine["GIT_CONFIG_NOSYSTEM"] = "1"
        subprocess.run(["git", "clone", "-q", "--no-local", self.remote, clone], env=machine, check=True)
        if commit:
            checkout = f"git fetch -q origin {commit} && git checkout -q --detach {commit}"
            subprocess.run(checkout, shell=True, cwd=clone, env=machine, check=True)
        printed = ""
        for script, variables in scripts:
            done = subprocess.run([*shell, script], cwd=clone, env=machine | variables, capture_output=True, text=True)
            printed += done.stdout + done.stderr
            if done.returncode:
                break
        assert done.returncode == status, printed
        return printed

    def github(self, job, event_name, event, *, file=JOBS / "github.yml", api="", commit="", status=0, **contexts):
        """What the job prints, or None if it is skipped. `commit` is what GitHub checks out."""
        workflow = yaml.safe_load(file.read_text())
        assert event_name in workflow[True]  # YAML reads `on` so
        job = workflow["jobs"][job]
        github = {"event_name": event_name, "event": event, "token": "forge-token", "api_url": api}
        github |= {"server_url": "https://git.example.com", "repository": "shop/orders"}
        given = self.secrets | (self.guarded if job.get("environment") == "apeportal" else {})
        contexts |= {"github": github, "vars": self.variables, "secrets": given}
        if not evaluate(job.get("if", "True"), contexts):
            return None

        def expand(value):
            return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1].strip(), contexts) or ""), value)

        oidc = {}
        if self.issuer and workflow["permissions"].get("id-token") == "write":
            ref = event.get("merge_group", {}).get("head_ref", "refs/heads/main")
            name = "apeportal-releases.yml" if "releases" in file.name else "apeportal.yml"
            claims = github_claims(f".github/workflows/{name}@{ref}", event_name=event_name)
            oidc = self.issuer.runner(claims | ({"environment": job["environment"]} if "environment" in job else {}))
        scripts = [
            (
                step["run"],
                oidc | {name: expand(value) for name, value in (workflow.get("env", {}) | step.get("env", {})).items()},
            )
            for step in job["steps"]
            if "run" in step
        ]
        return self._run(["bash", "-e", "-c"], scripts, commit, status)

    def gitlab(self, name, status=0, **predefined):
        jobs = yaml.safe_load((JOBS / "gitlab.yml").read_text())
        job = jobs[name]
        while parent := job.pop("extends", None):
            job = jobs[parent] | job
        variables = self.variables | self.secrets | (self.guarded if "environment" in job else {})
        variables |= {"CI_PROJECT_URL": REPOSITORY, "CI_DEFAULT_BRANCH": "main"} | predefined
        for variable, wanted in job["id_tokens"].items() if self.issuer else ():
            claims = gitlab_claims(ci_config_ref_uri=None, environment=job.get("environment", {}).get("name"))
            if predefined.get("CI_MERGE_REQUEST_IID"):
                claims |= {"pipeline_source": "merge_request_event", "ref_protected": "false"}
            variables[variable] = self.issuer.token(claims, aud=variables[wanted["aud"].removeprefix("$")])
        scripts = [("\n".join([*job["before_script"], *job["script"]]), variables)]
        return self._run(["bash", "-e", "-o", "pipefail", "-c"], scripts, predefined["CI_COMMIT_SHA"], status)


def pull_request(base, head, *, number=1, login="dev-gh", fork=None, merged_as=None):
    """The payload of pull_request_target."""
    source = {"full_name": "dev/orders", "clone_url": str(fork)} if fork else {"full_name": "shop/orders"}
    request = {"number": number, "user": {"login": login}, "base": {"sha": base}, "head": {"sha": head, "repo": source}}
    request |= {"merged": bool(merged_as), "merge_commit_sha": merged_as or "f" * 40}
    return {"action": "closed" if merged_as else "synchronize", "pull_request": request}


def merge_request(base, head, **more):
    """The variables of a merge request's pipeline."""
    return {"CI_COMMIT_SHA": head, "CI_MERGE_REQUEST_DIFF_BASE_SHA": base, "CI_MERGE_REQUEST_IID": "7"} | more
