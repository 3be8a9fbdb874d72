import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


def mark_approved_logs(apps, schema_editor):
    """So that a request which was under way at the upgrade can finish."""
    items = apps.get_model("retention", "Item").objects
    under_way = items.filter(erasure__state__in=["running", "incomplete"], erasure__ran_at=None, kept="")
    under_way.exclude(choice="keep").update(approved=True)


def mark_stored_files(apps, schema_editor):
    """An open request's search did not note its files and notes. Of those there now, the ones that name the person go."""
    requests = apps.get_model("retention", "Erasure").objects.filter(kind="erasure", ran_at=None).exclude(terms=None)
    for request in requests.filter(state__in=["proposed", "running", "incomplete"]):
        files = apps.get_model("jobs", "JobFile").objects.filter(workspace=request.workspace_id)
        notes = type(request.terms).objects.filter(workspace=request.workspace_id).exclude(key=None)
        request.trace_blobs = [*files.values_list("blob", flat=True), *notes.values_list("blob", flat=True)]
        request.save(update_fields=["trace_blobs"])


class Migration(migrations.Migration):

    dependencies = [
        ('retention', '0001_initial'),
        ('jobs', '0001_initial'),
        ('runtime', '0001_initial'),
        ('workspaces', '0001_initial'),
    ]

    operations = [
        migrations.AddField(
            model_name='erasure',
            name='returned_at',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name='erasure',
            name='revision',
            field=models.IntegerField(default=0),
        ),
        migrations.AddField(
            model_name='erasure',
            name='trace_blobs',
            field=django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
        ),
        migrations.AddField(
            model_name='erasure',
            name='waiting',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='item',
            name='approved',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='restriction',
            name='erasure',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='retention.erasure'),
        ),
        migrations.AlterField(
            model_name='erasure',
            name='basis',
            field=models.BigIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name='item',
            name='kept',
            field=models.TextField(blank=True, choices=[('hold', 'a legal hold, an open review or an open incident covered it'), ('floor', 'it was under six months old'), ('choice', 'the officers decided to keep it'), ('unredactable', 'it could not be redacted, and is restricted until an officer decides'), ('late', 'it arrived after the search, and waits for an officer to decide')]),
        ),
        migrations.AlterField(
            model_name='item',
            name='source',
            field=models.TextField(choices=[('picked', 'picked directly'), ('mention', 'mentions the person'), ('fragment', 'has the text only inside a longer word or name'), ('variant', 'has only another spelling of the name'), ('session', 'shares events or evidence with a log of its session'), ('claim', "only claims the session's id: nothing else ties it to the session"), ('altered', 'stands at the cited place of another log here'), ('late', 'arrived after the search')]),
        ),
        migrations.CreateModel(
            name='EventsItem',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('source', models.TextField(choices=[('picked', 'picked directly'), ('mention', 'mentions the person'), ('fragment', 'has the text only inside a longer word or name'), ('variant', 'has only another spelling of the name'), ('session', 'shares events or evidence with a log of its session'), ('claim', "only claims the session's id: nothing else ties it to the session"), ('altered', 'stands at the cited place of another log here'), ('late', 'arrived after the search')])),
                ('matches', models.IntegerField(default=0)),
                ('choice', models.TextField(choices=[('erase', 'Erase'), ('redact', 'Redact'), ('keep', 'Keep')], default='erase')),
                ('approved', models.BooleanField(default=False)),
                ('kept', models.TextField(blank=True, choices=[('hold', 'a legal hold, an open review or an open incident covered it'), ('floor', 'it was under six months old'), ('choice', 'the officers decided to keep it'), ('unredactable', 'it could not be redacted, and is restricted until an officer decides'), ('late', 'it arrived after the search, and waits for an officer to decide')])),
                ('last_delivery', models.BigIntegerField(default=0)),
                ('erased', models.BooleanField(default=False)),
                ('erasure', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='events', to='retention.erasure')),
                ('execution', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='+', to='runtime.execution')),
                ('workspace', models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='workspaces.workspace')),
            ],
            options={
                'constraints': [models.UniqueConstraint(models.F('erasure'), models.F('execution'), name='events_item_execution')],
            },
        ),
        migrations.RunPython(mark_approved_logs, migrations.RunPython.noop),
        migrations.RunPython(mark_stored_files, migrations.RunPython.noop),
    ]
