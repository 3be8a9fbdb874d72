"""Erasure from real S3 and OCI servers."""

import httpx
from django.utils import timezone

from evidence.registries.lookup import open_registry
from evidence.registries.oci import Oci
from evidence.registries.protocol import log_path
from reviews.retention.erasure import tasks
from reviews.retention.models import Erasure
from tests.reviews.retention.officers import NAME, mentioning, predicate
from tests.servers import S3_ENVIRONMENT, s3_client


def test_every_version_goes_and_clean_up_is_watched_for_a_time(
    portal, officers, s3_endpoint, bucket, oci_host, monkeypatch
):
    for name, value in S3_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    run, client = mentioning(), s3_client(s3_endpoint)
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for _ in range(2):
        client.put_object(Bucket=bucket, Key=run.path, Body=run.data)
    open_registry(oci := f"oci+http://{oci_host}/{bucket}").publish(log_path(run.digest), run.data)
    portal.command("registry", "add", "s3", f"s3://{bucket}?endpoint={s3_endpoint}", "--erase")
    portal.command("registry", "add", "oci", oci, "--erase")
    portal.command("registry", "sync")

    done = officers.erase(mentions=[NAME])
    outcomes = {copy["place"]: copy["outcome"] for copy in predicate(done["receipt"])["logs"][0]["copies"]}
    assert outcomes == {"(portal)": "gone", "s3": "gone", "oci": "awaiting the registry's clean-up"}
    assert not client.list_object_versions(Bucket=bucket).get("Versions")
    assert httpx.get(f"http://{oci_host}/v2/{bucket}/blobs/sha256:{run.digest}", timeout=60).status_code == 404
    assert "has still to clear away: 1" in officers.first.get(f"erasures/{done['id']}/letter/").text

    asked, delete = [], Oci.delete
    monkeypatch.setattr(Oci, "delete", lambda *arguments: asked.append(1) or delete(*arguments))
    portal.command("registry", "sync")
    tasks.follow_up(portal.workspace)
    Erasure.objects.update(ran_at=timezone.now() - tasks.CLEAN_UP_WATCHED)
    tasks.follow_up(portal.workspace)
    after = officers.read(done["id"])
    assert (len(asked), after["state"], after["receipt"]) == (1, "done", done["receipt"])
