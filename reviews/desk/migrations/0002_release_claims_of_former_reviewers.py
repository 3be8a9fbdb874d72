from django.db import migrations

RELEASE = """
UPDATE gate_review SET assignee_id = NULL
 WHERE assignee_id IS NOT NULL AND NOT EXISTS (
   SELECT FROM accounts_membership member
    WHERE member.user_id = assignee_id AND member.workspace_id = gate_review.workspace_id
      AND 'reviewer' = ANY(member.roles)
 )
"""


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial"), ("desk", "0001_initial"), ("gate", "0001_initial")]

    operations = [migrations.RunSQL(RELEASE, migrations.RunSQL.noop)]
