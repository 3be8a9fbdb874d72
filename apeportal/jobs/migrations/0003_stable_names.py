from django.db import migrations

# The dotted paths that release 0.1.0 stored.
NAMES = {
    "evidence.impact.export_jobs.make_export": "impact.export",
    "evidence.impact.feeds.read_new_feed": "advisories.read",
    "evidence.impact.freezing.run_freeze": "impact.freeze",
    "evidence.impact.grep.run_text_search": "text.search",
    "evidence.impact.rotation.list_secrets": "incident.scan",
    "evidence.retention.access.export": "access.export",
    "evidence.retention.carrying_out.carry_out": "erasure.run",
    "evidence.retention.expiry.sweep": "retention.sweep",
    "evidence.retention.finding.search": "erasure.search",
    "evidence.retention.previews.recount": "erasure.count",
    "evidence.retention.rules.preview": "retention.preview",
    "evidence.runtime.calling.call_adapter": "replay.call",
    "evidence.sync.connections.sync_job": "registry.sync",
    "reviews.overview.auditing.audit_job": "audit.run",
    "reviews.reports.exports.make_export": "report.export",
}


def store_names(apps, schema_editor):
    jobs = apps.get_model("jobs", "Job").objects
    for path, name in NAMES.items():
        jobs.filter(function=path).update(function=name)
    for job in jobs.filter(function="erasure.run"):
        job.on_failure = "erasure.failed"
        job.arguments["stops_exports"] = True
        job.save(update_fields=["on_failure", "arguments"])
    # A job offers its parts anew when it is resumed, and scheduled work leaves a new note at each run.
    apps.get_model("jobs", "Part").objects.all().delete()
    apps.get_model("jobs", "Routine").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [("jobs", "0002_attempts_and_routines")]
    operations = [migrations.RunPython(store_names)]
