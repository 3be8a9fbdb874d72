from django.db import migrations

# Artifacts have a list of their own now, and leave that of commits.
UNLIST = """
UPDATE records_about a SET is_primary = false FROM records_statement s
 WHERE s.id = a.statement_id AND s.predicate_type IN (
       'https://slsa.dev/provenance/v0.1', 'https://slsa.dev/provenance/v0.2', 'https://slsa.dev/provenance/v1',
       'https://in-toto.io/attestation/release/v0.1', 'https://in-toto.io/attestation/release/v0.2');
UPDATE records_subject s SET listed = false
 WHERE listed AND NOT EXISTS (SELECT FROM records_about WHERE subject_id = s.id AND is_primary)
"""


class Migration(migrations.Migration):
    dependencies = [("releases", "0002_provenance_needs_a_build_key")]

    operations = [migrations.RunSQL(UNLIST, migrations.RunSQL.noop)]
