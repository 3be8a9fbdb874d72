from django.db import migrations

# The nearest thing to what each was closed with.
FREEZE_CLOSED_INCIDENTS = """
INSERT INTO impact_match (workspace_id, incident_id, subject_id, log_id, status, logs)
SELECT i.workspace_id, i.id, t.subject_id, NULL, t.status, t.logs
  FROM impact_incident i JOIN impact_triage t ON t.incident_id = i.id
 WHERE i.closed_at IS NOT NULL AND t.state IN ('cleared', 'remediated')
UNION ALL
SELECT i.workspace_id, i.id, NULL, m.log_id, m.status, m.logs
  FROM impact_incident i JOIN impact_match m ON m.search_id = i.search_id JOIN records_log l ON l.id = m.log_id
 WHERE l.received_at <= i.closed_at
"""
MARK_COMPROMISED = "UPDATE impact_triage SET was_compromised = true WHERE state = 'compromised'"
# Searches now follow labels. With another basis, a search's next run looks at every subject.
RUN_AGAIN = "UPDATE impact_savedsearch SET clock = -1, basis = 'outdated'"
INDEX_EVENTS = """
UPDATE runtime_delivery d SET unindexed = true
  FROM runtime_execution e WHERE e.id = d.execution_id AND e.stream = '' AND d.key IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [("impact", "0004_lasting_records"), ("runtime", "0004_unindexed_deliveries")]

    operations = [migrations.RunSQL([FREEZE_CLOSED_INCIDENTS, MARK_COMPROMISED, RUN_AGAIN, INDEX_EVENTS])]
