import os
import warnings

from celery import Celery

from apeportal.core.processes import collect_rarely
from apeportal.jobs.queues import LONG

ROUTES = {
    "apeportal.jobs.tasks.job_task": {"queue": LONG.address},
    "apeportal.jobs.tasks.part_task": {"queue": LONG.address},
}

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "apeportal.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")
warnings.filterwarnings("ignore", "You're running the worker with superuser")  # tasks are JSON, never pickles
collect_rarely()
app = Celery("apeportal", include=["apeportal.jobs.tasks"], task_routes=ROUTES)
app.config_from_object("django.conf:settings", namespace="CELERY")
