"""Two web servers and two workers that share only PostgreSQL, Redis and S3: each has a data folder of its own."""

import contextlib
import subprocess

import httpx
from django.contrib.auth.hashers import make_password

from apeportal.accounts.models import User
from apeportal.jobs.models import Job
from apeportal.jobs.names import name_of
from evidence.records.text_search import scan_part
from evidence.sync.pull import pull_part
from reviews.retention.erasure.tasks import erase_share
from tests.portal import a_run
from tests.programs import eventually, free_port, is_healthy, kill, program
from tests.servers import S3_ENVIRONMENT, running, s3_client, seaweedfs


def test_stateless_processes_share_the_work(portal, settings, tmp_path):
    old = [a_run(days_ago=400 + days).reply("Ask Marisol Quillfeather.") for days in range(30)]
    recent, redis_port = a_run(), free_port()
    evidence = portal.producer.sign(portal.statement([*old, recent], "a" * 40))
    tokens = {name: portal.token(name, "compliance", "collector") for name in ("first", "second")}
    User.objects.update(password=make_password(portal.PASSWORD, hasher="pbkdf2_sha256"))
    files = {run.path: run.data for run in old} | {"evidence.json": evidence}
    portal.command("registry", "add", "main", portal.registry(files))

    def redis_cli(*words):
        return subprocess.run([program("redis-cli"), "-p", str(redis_port), *words], capture_output=True)

    with contextlib.ExitStack() as stack:
        endpoint = stack.enter_context(seaweedfs("store"))
        redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
        stack.enter_context(running(redis, tmp_path, lambda: redis_cli("ping").returncode == 0))
        shared = S3_ENVIRONMENT | {
            "AWS_ENDPOINT_URL": endpoint,
            "APEPORTAL_LOG_STORE": "s3://store/portal",
            "CELERY_BROKER_URL": f"redis://127.0.0.1:{redis_port}",
            "APEPORTAL_SYNC_SECONDS": "2",
            "APEPORTAL_WEB_WORKERS": "1",
            "APEPORTAL_PART_SIZE": "1",
        }

        def machine(name):
            return portal.installation(APEPORTAL_HOME=str(tmp_path / name), **shared)

        def serve(name, *words):
            with (tmp_path / f"{name}.log").open("w") as log:
                stack.callback(kill, process := machine(name).start("serve", *words, stderr=log))
            return process

        def web(name):
            serve(name, "web", "--port", port := free_port())
            eventually(lambda: is_healthy(f"http://127.0.0.1:{port}"))
            headers = {"Authorization": f"Bearer {tokens[name]}"}
            return stack.enter_context(
                httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1/", headers=headers, timeout=60)
            )

        assert "s3://store/portal is missing or empty" in machine("mover").run("audit", status=2).stderr
        s3_client(endpoint).upload_file(str(settings.HOME / "logs/portal.json"), "store", "portal/portal.json")
        workers = [serve("worker 1", "worker"), serve("worker 2", "worker")]
        first, second = web("first"), web("second")
        eventually(lambda: b"blocked_clients:4" in redis_cli("info", "clients").stdout)
        serve("scheduler", "scheduler")

        def erase(**what):
            request = f"erasures/{first.post('erasures/', json=what | {'reason': 'Asked.'}).json()['id']}/"
            eventually(lambda: second.get(request).json()["state"] == "proposed")
            basis = second.get(request).json()["basis"]
            approval = {"password": portal.PASSWORD, "basis": basis, "floor_ground": "GDPR Art. 17"}
            assert second.post(f"{request}approve/", json=approval).status_code == 202
            eventually(lambda: first.get(request).json()["state"] == "done")
            return {log["digest"] for log in first.get(request).json()["logs"]}

        assert first.put(f"logs/{recent.digest}/", content=recent.data).status_code == 201
        assert second.get(f"logs/{recent.digest}/").content == recent.data
        eventually(lambda: second.get(f"gate/{'a' * 40}/").json()["verdict"] == "pass")
        assert first.get(f"logs/{old[0].digest}/").content == old[0].data

        search = f"text-searches/{first.post('text-searches/', json={'text': 'quillfeather'}).json()['id']}/"
        eventually(lambda: first.get(search, params={"wait": 5}).json()["state"] == "done")
        assert set(first.get(search).json()["logs"]) == {run.digest for run in old}
        assert erase(mentions=["Marisol Quillfeather"]) == {run.digest for run in old}
        assert {api.put(f"logs/{old[0].digest}/", content=old[0].data).status_code for api in (first, second)} == {410}
        for name in ("worker 1", "worker 2"):
            said = (tmp_path / f"{name}.log").read_text()
            assert all(name_of(function) in said for function in (pull_part, scan_part, erase_share)), said
            assert "quillfeather" not in said.lower()

        kill(workers[0])
        assert erase(logs=[recent.digest]) == {recent.digest}
        assert not Job.objects.filter(state="failed").exists()

        assert machine("auditor").json("audit")["problems"] == []
        assert machine("auditor").json("backup", tmp_path / "backup")["files"] > 0
        stored = [entry["Key"] for entry in s3_client(endpoint).list_objects_v2(Bucket="store")["Contents"]]
        assert any(name.startswith("portal/ledger/") for name in stored)
        assert [
            path for name in ("first", "second", "worker 1", "worker 2") for path in (tmp_path / name).iterdir()
        ] == []
