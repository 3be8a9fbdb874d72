from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("gate", "0004_review_notice_due")]

    operations = [
        migrations.AlterModelTable("inquiry", "gate_inquiry"),
        migrations.RenameModel("Inquiry", "GateRequest"),
    ]
