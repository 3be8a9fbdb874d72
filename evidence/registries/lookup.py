"""From a URL to a registry. A kind's libraries are imported only when that kind is used."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from apeportal.errors import Invalid, NotFound
from evidence.registries.folder import Folder
from evidence.registries.protocol import Credentials, Registry

READABLE_FORMS = "a folder's path, s3://BUCKET/PREFIX, oci://HOST/NAME, artifactory://HOST/REPOSITORY"
FORMS = f"{READABLE_FORMS} or a portal's https://HOST"
# Each kind's options, as its URL's query gives them.
OPTIONS = {"s3": ("endpoint", "region"), "oci": (), "artifactory": ("evidence",), "http": (), "https": ()}
# An address whose scheme was forgotten. Made as a folder, it would put logs in the working tree.
HOST = re.compile(r"[\w.-]+:\d+(?:/|$)|[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}/.|[\w-]+(?:\.[\w-]+){2,}/?$", re.IGNORECASE)


def environment_credentials(url: str) -> Credentials:
    if url.lower().startswith(("http://", "https://")):
        return Credentials(secret=os.environ.get("APEPORTAL_TOKEN", "").strip())
    return Credentials(
        user=os.environ.get("APEPORTAL_REGISTRY_USER", "").strip(),
        secret=os.environ.get("APEPORTAL_REGISTRY_SECRET", "").strip(),
    )


def require_botocore() -> None:
    if not find_spec("botocore"):
        raise Invalid("For S3 and ECR the collector needs its extra. Install it as apeportal-collector[s3].")


def split_address(url: str) -> SplitResult:
    """Parses a URL. Credentials in it are refused, since a URL is shown on pages and kept in the trail."""
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise Invalid("The URL's host or port cannot be read.")
    if "@" in parts.netloc:
        raise Invalid("Leave the credentials out of the URL, and give them separately.")
    return parts


def is_folder(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def _folder_path(url: str) -> Path:
    path = unquote(urlsplit(url).path) if url.startswith("file://") else url
    if not path.strip() or "\0" in path:
        raise NotFound(f"There is no file or folder {url!r}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on an unknown user)


def _open_folder(url: str) -> Folder:
    path = _folder_path(url)
    if not os.path.exists(path):  # noqa: PTH110 (pathlib's raises on a long name)
        raise NotFound(f"There is no file or folder {url!r}.")
    return Folder(path)


def make_if_folder(url: str) -> None:
    """Makes a folder that the user has just named. Not for a stored URL, which may be an unmounted share."""
    if not is_folder(url):
        return
    folder = _folder_path(url)
    if folder.is_dir():
        return
    if HOST.match(url):
        raise Invalid(f"That looks like a host. Give {FORMS}. For a new folder of that name, start it with ./")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Invalid(f"The folder {folder} cannot be made: {error.strerror}.") from None


def open_registry(url: str, credentials: Credentials | None = None) -> Registry:
    """The registry at a URL. This makes no request. With no `credentials`, the environment gives them."""
    if is_folder(url):
        return _open_folder(url)
    url = url.strip()
    parts = split_address(url)
    kind, _, transport = parts.scheme.partition("+")
    transports = ("", "http") if kind in ("oci", "artifactory") else ("",)
    if kind not in OPTIONS or transport not in transports:
        raise Invalid(f"{parts.scheme}:// is not a kind of registry. Give {FORMS}.")
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    if unknown := options.keys() - OPTIONS[kind]:
        raise Invalid(f"{kind}:// has no option {min(unknown)!r}. It takes: {', '.join(OPTIONS[kind]) or 'none'}.")
    credentials = environment_credentials(url) if credentials is None else credentials
    if not all(part.isascii() and part.isprintable() for part in credentials):
        raise Invalid("The credentials hold a line break, or a character that a request's header cannot carry.")
    host = parts.netloc.lower()
    path = unquote(parts.path).strip("/")
    if kind == "s3":
        require_botocore()
        from evidence.registries.s3 import S3

        if "endpoint" in options and split_address(options["endpoint"]).scheme not in ("http", "https"):
            raise Invalid("An S3 endpoint starts with https:// or http://.")
        return S3(parts.netloc, path, credentials, **options)
    if kind == "oci":
        from evidence.registries.oci import Oci

        return Oci(transport or "https", host, path, credentials)
    if kind == "artifactory":
        from evidence.registries.artifactory import Artifactory

        if options.get("evidence", "on") not in ("on", "off"):
            raise Invalid("Write ?evidence=on to use Artifactory's Evidence service, or leave the option out.")
        return Artifactory(transport or "https", host, path, credentials, evidence=options.get("evidence") == "on")
    from evidence.registries.portal import Portal

    return Portal(f"{kind}://{host}", credentials)
