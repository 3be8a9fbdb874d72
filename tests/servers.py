"""Real storage servers, on loopback, for as long as a `with` block lasts."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import httpx

from tests.programs import eventually, free_port, program

S3_KEY, S3_SECRET = "dummykey", "dummysecret"
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": S3_KEY,
    "AWS_SECRET_ACCESS_KEY": S3_SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# SeaweedFS also listens this far above each of its ports.
GRPC_OFFSET = 10000


@contextlib.contextmanager
def running(command, folder, answers):
    """Killed rather than asked to stop: SeaweedFS takes half a minute over that."""
    output = folder / "output"
    environment = os.environ | {"TMPDIR": str(folder)}
    with output.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process:
        try:
            eventually(lambda: process.poll() is not None or answers())
            assert process.poll() is None, output.read_text()
            yield
        finally:
            process.kill()


def s3_client(endpoint):
    config = botocore.config.Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": S3_KEY, "aws_secret_access_key": S3_SECRET}
    return boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", config=config, **keys)


@contextlib.contextmanager
def seaweedfs(*buckets):
    """Yields the endpoint of an S3 server that takes S3_KEY and S3_SECRET, and has these buckets."""
    master, volume, filer, s3 = (free_port([GRPC_OFFSET]) for _ in range(4))
    client = s3_client(endpoint := f"http://127.0.0.1:{s3}")

    def takes_writes():
        with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket="ready")
            return client.put_object(Bucket="ready", Key="ready", Body=b"ready")

    with tempfile.TemporaryDirectory() as folder:
        credentials = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = (
            f"-dir={folder} -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.port={master} "
            f"-volume.port={volume} -filer.port={filer} -s3 -s3.port={s3} -s3.port.iceberg=0 "
            f"-s3.config={folder}/s3.json -master.volumeSizeLimitMB=16 -volume.max=1000 "
            "-master.peers=none"  # or it waits 15 seconds for others to join
        )
        with running([program("weed"), "server", *options.split()], Path(folder), takes_writes):
            for bucket in buckets:
                client.create_bucket(Bucket=bucket)
            yield endpoint


@contextlib.contextmanager
def docker_registry(deletes=True):
    """Yields the host and port of an OCI registry that speaks plain HTTP and asks for no credentials."""
    host = f"127.0.0.1:{free_port()}"

    def answers():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://{host}/v2/").is_success

    with tempfile.TemporaryDirectory() as folder:
        storage = {"filesystem": {"rootdirectory": folder}, "delete": {"enabled": deletes}}
        config = Path(folder, "config.yml")
        config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))
        with running([program("docker-registry"), "serve", str(config)], Path(folder), answers):
            yield host
