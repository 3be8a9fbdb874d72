import json
import logging

from prometheus_client.parser import text_string_to_metric_families

from apeportal.core.logs import Json
from reviews.demo.producer import Producer, commit_subject, process_statement
from tests.portal import a_run
from tests.programs import Installation


def test_a_backup_restores_on_a_new_machine(tmp_path):
    old, new, producer, run = Installation(tmp_path / "old"), Installation(tmp_path / "new"), Producer(), a_run()
    statement = process_statement(commit_subject("a" * 40), [run], owner="ines", reviewers=["ines"])
    for name, data in {
        "log": run.data,
        "evidence": producer.sign(statement),
        "pub": producer.key.public.pem.encode(),
    }.items():
        (tmp_path / "files").mkdir(exist_ok=True)
        (tmp_path / "files" / name).write_bytes(data)
    old.run("trust", "add", tmp_path / "files/pub", "--name=ci")
    old.run("import", tmp_path / "files")
    assert old.json("backup", tmp_path / "backup", "--with-secret") == {"files": 1}
    assert "--replace" in old.run("restore", tmp_path / "backup", status=2).stderr

    new.run("restore", tmp_path / "backup")
    assert new.json("gate", "a" * 40)["verdict"] == "pass"
    assert (tmp_path / "new/secret").read_text() == (tmp_path / "old/secret").read_text()
    assert len(list(tmp_path.glob("new/logs/??/*"))) == 1

    dump = tmp_path / "backup/portal.enc"
    dump.write_bytes(dump.read_bytes()[:-300])
    assert "is damaged" in new.run("restore", tmp_path / "backup", "--replace", status=2).stderr
    assert new.json("gate", "a" * 40)["verdict"] == "pass"


def test_metrics(portal):
    portal.gate(portal.commit(reviewers=None))
    families = text_string_to_metric_families(portal.api("collector").get("metrics/").text)
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert samples["apeportal_logs", "present"] == samples["apeportal_reviews", "open"] == 1
    assert samples["apeportal_unjudged_changes",] > 0


def test_server_logs_leave_out_what_an_exception_says():
    text = "the log's own words"
    try:
        raise ValueError(text)
    except ValueError as error:
        record = logging.makeLogRecord(
            {"msg": "Job 1 failed", "levelname": "ERROR", "exc_info": (ValueError, error, error.__traceback__)}
        )
    line = Json().format(record)
    assert json.loads(line)["exception"].endswith("ValueError")
    assert text not in line


def test_the_deployment_check_is_clean_behind_tls(portal):
    portal.installation(APEPORTAL_URL="https://portal.example.com").run("check", "--deploy", "--fail-level=WARNING")


def test_strict_transport_security_is_for_this_host_only(portal):
    ask = "print(Client().get('/healthz', secure=True, HTTP_HOST='localhost')['Strict-Transport-Security'])"
    behind_tls = portal.installation(APEPORTAL_URL="https://portal.example.com")
    header = behind_tls.run("shell", "-v0", "-c", f"from django.test import Client; {ask}").stdout
    assert header.strip() == "max-age=31536000"
