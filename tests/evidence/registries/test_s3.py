import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from apeportal.errors import Conflict, Unavailable
from evidence.formats.values import sha256
from evidence.records.logs import body
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import OTHER_BYTES, Credentials, Outcome, Throttled
from tests.fakes import serving
from tests.servers import S3_ENVIRONMENT, S3_KEY, S3_SECRET, s3_client
from tests.snapshots import Growing
from tests.stored_logs import assert_holds_only, delete, row, upload

LOG = b"the log"


def opened(bucket, endpoint):
    return open_registry(f"s3://{bucket}?endpoint={endpoint}", Credentials(S3_KEY, S3_SECRET))


def test_every_version_of_the_log_goes_and_other_versions_stay(s3_endpoint, bucket):
    client = s3_client(s3_endpoint)
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for key, data in [("a", LOG), ("a", b"other"), ("a", LOG), ("a.bak", LOG)]:
        client.put_object(Bucket=bucket, Key=key, Body=data)
    client.delete_object(Bucket=bucket, Key="a")
    assert opened(bucket, s3_endpoint).delete("a", sha256(LOG)) == (Outcome.GONE, OTHER_BYTES)
    left = client.list_object_versions(Bucket=bucket)["Versions"]
    assert sorted((version["Key"], version["Size"]) for version in left) == [("a", 5), ("a.bak", 7)]


def test_a_lock_is_named(s3_endpoint):
    client, until = s3_client(s3_endpoint), datetime.now(UTC) + timedelta(days=30)
    client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    client.put_object(Bucket="locked", Key="a", Body=LOG, ObjectLockMode="COMPLIANCE", ObjectLockRetainUntilDate=until)
    client.put_object(Bucket="locked", Key="b", Body=LOG, ObjectLockLegalHoldStatus="ON")
    registry = opened("locked", s3_endpoint)
    assert "Object Lock is on" in registry.check()
    for key, lock in {"a": f"Object Lock (COMPLIANCE) until {until:%Y-%m-%d}", "b": "legal hold"}.items():
        outcome, detail = registry.delete(key, sha256(LOG))
        assert (outcome, lock in detail, registry.fetch(key)) == (Outcome.REFUSED, True, LOG)


def test_publishing_never_overwrites(s3_endpoint, bucket):
    registry = opened(bucket, s3_endpoint)
    registry.publish("a", LOG)
    with pytest.raises(Conflict):
        registry.publish("a", b"other")
    assert registry.fetch("a") == LOG


def test_a_missing_bucket_is_not_an_empty_one(s3_endpoint):
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        list(opened("absent", s3_endpoint).list())


def test_a_long_retry_after_is_passed_on():
    with serving(lambda _: (503, b"", {"Retry-After": "900"})) as host, pytest.raises(Throttled) as refusal:
        list(opened("busy", f"http://{host}").list())
    assert refusal.value.seconds == 900


def test_snapshots_share_their_beginning_in_a_bucket(portal, settings, s3_endpoint, bucket):
    options = {"bucket_name": bucket, "endpoint_url": s3_endpoint, "access_key": S3_KEY, "secret_key": S3_SECRET}
    options |= {"region_name": "us-east-1", "location": "our/logs/"}
    logs = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}
    settings.STORAGES = settings.STORAGES | {"logs": logs}
    first, second, third = Growing().turns(3)
    upload(portal, third, first, second)
    assert_holds_only(first, second, third)
    stale = row(third)
    delete(portal, second)
    assert_holds_only(first, third)
    assert body(stale, len(second)) == third[len(second) :]  # its file is gone


def test_the_log_store_sends_no_checksum_that_other_makers_refuse(tmp_path):
    requests = []

    def answer(request):
        requests.append(request)
        return 200 if request.method == "PUT" else 404, b""

    program = """if True:
        import io
        from django.core.files.storage import storages
        storages["logs"].save("blob", io.BytesIO(b"the log"))"""
    with serving(answer) as host:
        environment = S3_ENVIRONMENT | {"AWS_ENDPOINT_URL": f"http://{host}", "HOME": str(tmp_path)}
        environment |= {"APEPORTAL_HOME": str(tmp_path), "APEPORTAL_LOG_STORE": "s3://store/portal"}
        environment |= {"DJANGO_SETTINGS_MODULE": "apeportal.settings", "PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    [put] = [request for request in requests if request.method == "PUT"]
    assert (put.path, put.body) == ("/store/portal/blob", LOG)
    assert [name for name in put.headers if "checksum" in name.lower() or "trailer" in name.lower()] == []
