from django.db import migrations

# No key is trusted for builds yet. `trust change` verifies these again.
UNVERIFY = """
UPDATE records_statement SET trust = 'unverified', valid_signers = '{}'
 WHERE trust <> 'unverified' AND predicate_type IN (
       'https://slsa.dev/provenance/v0.1', 'https://slsa.dev/provenance/v0.2', 'https://slsa.dev/provenance/v1',
       'https://in-toto.io/attestation/release/v0.1', 'https://in-toto.io/attestation/release/v0.2')
"""


class Migration(migrations.Migration):
    dependencies = [("releases", "0001_initial")]

    operations = [migrations.RunSQL(UNVERIFY, migrations.RunSQL.noop)]
