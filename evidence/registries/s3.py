"""An S3 bucket, or a prefix in one."""

import base64
import builtins
import contextlib
import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import botocore.config
import botocore.session
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from apeportal.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, Unavailable
from evidence.formats.json_records import refuse_oversize
from evidence.formats.values import Json
from evidence.registries.http import ATTEMPTS, asked_pause
from evidence.registries.protocol import OTHER_BYTES, Ability, Credentials, Deletion, Entry, Outcome

PAGE_SIZE = 1000
# Several other makers' servers refuse the checksums that botocore adds unasked.
NO_UNASKED_CHECKSUMS = {
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}
REFUSALS: dict[int, type[Refusal]] = {400: Invalid, 401: Forbidden, 403: Forbidden, 412: Conflict, 501: Invalid}


@contextlib.contextmanager
def _as_refusals() -> Iterator[None]:
    """Turns botocore's errors into refusals."""
    try:
        yield
    except ClientError as error:
        code = error.response["Error"].get("Code", "")
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        refusal = NotFound if status == 404 and code != "NoSuchBucket" else REFUSALS.get(status, Unavailable)
        message = str(error.response["Error"].get("Message", "")).rstrip(".")[:300]
        raise refusal(f"S3 answered {code} to {error.operation_name}: {message}.") from None
    except NoCredentialsError:
        raise Forbidden("S3 needs an access key and its secret, and none was given or found.") from None
    except (ParamValidationError, ValueError) as error:
        raise Invalid(f"S3 cannot take this bucket, region or endpoint: {str(error)[:120]}") from None
    except BotoCoreError as error:
        raise Unavailable(f"S3 cannot be reached: {error}") from None


def _retry_after(response: Any, attempts: int, **_: Any) -> float | None:
    """Has botocore wait as long as Retry-After asks. By itself it ignores that header."""
    if response and response[0].status_code in (429, 503) and attempts < ATTEMPTS:
        return asked_pause(response[0].headers.get("Retry-After"))
    return None


class S3:
    kind = "S3"
    abilities = frozenset(Ability)

    def __init__(
        self, bucket: str, prefix: str, credentials: Credentials, endpoint: str = "", region: str = ""
    ) -> None:
        if bool(credentials.user) != bool(credentials.secret):
            raise Invalid("S3 needs both an access key id and its secret, or neither.")
        self.bucket = bucket
        self.prefix = f"{prefix}/" if prefix else ""
        self.credentials = credentials
        self.endpoint = endpoint.rstrip("/")
        self.region = region
        options = {name: value for name, value in (("endpoint", self.endpoint), ("region", region)) if value}
        self.url = f"s3://{bucket}/{quote(prefix)}".rstrip("/")
        if options:
            self.url += "?" + urlencode(options, safe=":/")

    @cached_property
    def client(self) -> Any:
        config = botocore.config.Config(
            s3={"addressing_style": "path" if self.endpoint else "auto"},
            retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
            connect_timeout=10,
            max_pool_connections=16,
            **NO_UNASKED_CHECKSUMS,
        )
        client = botocore.session.get_session().create_client(
            "s3",
            region_name=self.region or None,
            endpoint_url=self.endpoint or None,
            aws_access_key_id=self.credentials.user or None,
            aws_secret_access_key=self.credentials.secret or None,
            config=config,
        )
        client.meta.events.register_first("needs-retry.s3", _retry_after)
        return client

    def _call(self, operation: str, **arguments: Any) -> Json:
        with _as_refusals():
            return getattr(self.client, operation)(Bucket=self.bucket, **arguments)

    def _pages(self, operation: str, prefix: str) -> Iterator[Json]:
        with _as_refusals():
            pages = self.client.get_paginator(operation)
            yield from pages.paginate(Bucket=self.bucket, Prefix=prefix, PaginationConfig={"PageSize": PAGE_SIZE})

    def check(self) -> str:
        self._call("list_objects_v2", Prefix=self.prefix, MaxKeys=1)
        remarks = []
        with contextlib.suppress(Refusal):  # reading a bucket's settings is a right of its own
            if self._call("get_bucket_versioning").get("Status"):
                remarks.append("The bucket keeps versions, so erasing needs the right to list and delete them.")
            if self._call("get_object_lock_configuration")["ObjectLockConfiguration"].get("ObjectLockEnabled"):
                remarks.append("Object Lock is on, and may refuse an erasure.")
        return " ".join(remarks)

    def address(self, path: str) -> str:
        return f"s3://{self.bucket}/{quote(self.prefix + path)}"

    def list(self) -> Iterator[Entry]:
        for page in self._pages("list_objects_v2", self.prefix):
            for item in page.get("Contents", []):
                if not item["Key"].endswith("/"):
                    # With the time, so that an erased log is noticed if it is uploaded again.
                    stamp = f"{item['ETag']}-{item['LastModified'].timestamp()}"
                    yield Entry(item["Key"].removeprefix(self.prefix), stamp, item["Size"])

    def fetch(self, path: str) -> bytes:
        found = self._call("get_object", Key=self.prefix + path)
        with _as_refusals(), contextlib.closing(found["Body"]) as body:
            refuse_oversize(found["ContentLength"])
            return body.read()

    def publish(self, path: str, data: bytes) -> str:
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()  # Object Lock demands it
        try:
            self._call("put_object", Key=self.prefix + path, Body=data, ContentMD5=md5, IfNoneMatch="*")
        except Conflict:
            with contextlib.suppress(Forbidden):  # a collector may have the right to write and none to read
                if self.fetch(path) != data:
                    raise Conflict(f"{path} already holds other bytes.") from None
        return path

    def _versions(self, key: str, member: str = "Versions") -> builtins.list[str]:
        versions = []
        for page in self._pages("list_object_versions", key):
            versions += [item["VersionId"] for item in page.get(member, []) if item["Key"] == key]
        return versions

    def _digest(self, key: str, version: str) -> str:
        body = self._call("get_object", Key=key, VersionId=version)["Body"]
        digest = hashlib.sha256()
        with _as_refusals():
            for chunk in body.iter_chunks(2**20):
                digest.update(chunk)
        return digest.hexdigest()

    def _why_kept(self, key: str, version: str, refusal: Refusal) -> str:
        head = self._call("head_object", Key=key, VersionId=version)
        if head.get("ObjectLockLegalHoldStatus") == "ON":
            return f"Version {version} is under an Object Lock legal hold."
        if (until := head.get("ObjectLockRetainUntilDate")) and until > datetime.now(UTC):
            return f"Version {version} is under Object Lock ({head.get('ObjectLockMode')}) until {until:%Y-%m-%d}."
        return str(refusal)

    def delete(self, path: str, digest: str) -> Deletion:
        """Deletes each version with that digest, since a plain delete in a versioned bucket only hides the file."""
        key = self.prefix + path
        refusals = []
        matching = [version for version in self._versions(key) if self._digest(key, version) == digest]
        for version in matching:
            try:
                self._call("delete_object", Key=key, VersionId=version)
            except Forbidden as refusal:
                refusals.append(self._why_kept(key, version, refusal))
        left = self._versions(key)
        if set(matching) & set(left):
            return Deletion(Outcome.REFUSED, " ".join(refusals) or "S3 took the deletion, but still lists the version.")
        if left:
            return Deletion(Outcome.GONE, OTHER_BYTES)
        for marker in self._versions(key, "DeleteMarkers"):
            self._call("delete_object", Key=key, VersionId=marker)
        return Deletion(Outcome.GONE)
