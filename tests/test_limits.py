"""The limits at their real sizes, in a process that dies if it takes more memory or processor time than it is given."""

import json
import resource
import subprocess
import zipfile

from evidence.formats.values import sha256
from evidence.offline.bundles import MANIFEST
from evidence.records.logs import body, find_log
from tests.portal import a_run

MB = 2**20


def capped(portal, megabytes, *words):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * MB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    apeportal = portal.installation()
    command = apeportal.command(*words, "--json")
    return json.loads(subprocess.run(command, env=apeportal.environment, preexec_fn=cap, stdout=subprocess.PIPE).stdout)


def test_a_log_of_256_megabytes_is_imported_whole(portal, tmp_path):
    run, output = a_run(), "All tests passed. " * 1820
    for _ in range(8200):
        run.call("Read", {"file_path": "report.txt"}, output)
    (file := tmp_path / "large.json").write_bytes(data := run.data)
    assert len(data) > 256 * MB
    assert capped(portal, 1500, "import", file)["logs"] == {"new": 1, "known": 0}
    file.unlink()
    log = find_log(portal.workspace, sha256(data))
    assert (log.tool_calls, sha256(body(log))) == (8201, log.digest)


def test_files_past_a_limit_are_refused_by_name(portal, tmp_path):
    files = {"lines": b"{}\n" * 2_000_001, "commas": b"[" + b"0," * 20_000_001 + b"0]", "good": a_run().data}
    folder = portal.registry(files | {"nested": b"[" * 1_000_000})
    with (folder / "large").open("wb") as file:
        file.truncate(100_000 * MB)
    answer = capped(portal, 500, "import", folder)
    reasons = {file["source"]: file["reason"] for file in answer["rejected"]}
    assert answer["logs"]["new"] == 1
    assert "2,000,000 lines" in reasons["lines"]
    assert "20,000,000 commas" in reasons["commas"]
    assert "300 MB" in reasons["large"]
    assert "not valid JSON" in reasons["nested"]


def test_a_zip_that_unpacks_past_the_limit_is_refused(portal, tmp_path):
    (key := tmp_path / "key.pub").write_text(portal.producer.key.public.pem)
    with (
        zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(MANIFEST, "w") as member,
    ):
        for _ in range(600):
            member.write(bytes(MB))
    answer = capped(portal, 300, "verify", tmp_path / "export.zip", "--key", key)
    assert not answer.get("verified")
    assert "limit" in json.dumps(answer)
