from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("records", "0006_repositories")]

    operations = [
        migrations.AlterModelTable("about", "records_about"),
        migrations.RenameModel("About", "StatementSubject"),
        migrations.RenameField("statementsubject", "lists", "is_primary"),
        migrations.RenameField("statement", "standing", "trust"),
        migrations.RenameField("statement", "vouchers", "valid_signers"),
        migrations.RemoveIndex("subject", "subject_scattered"),
        migrations.RenameField("subject", "scattered", "needs_scope_check"),
        migrations.AddIndex(
            "subject",
            models.Index(
                models.F("workspace"),
                models.F("ended_at"),
                models.F("id"),
                condition=models.Q(("listed", True), ("needs_scope_check", True)),
                name="subject_needs_scope_check",
            ),
        ),
    ]
