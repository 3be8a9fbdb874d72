"""Run one of the portal's processes against an outside database. `up` runs them all on one machine."""

import argparse
import os
import sys

from django.conf import settings

from apeportal.commandline import ROOT, Answer, warn
from apeportal.errors import Invalid, Unavailable
from apeportal.jobs.queues import QUEUES
from apeportal.local import boot, services


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("process", choices=("web", "worker", "scheduler"), help="run only one scheduler")
    parser.add_argument("--queue", choices=QUEUES, help="for worker; default: a process for each")
    parser.add_argument("--host", default="127.0.0.1", help="for web; default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="for web; default: 8000")


def run(args: argparse.Namespace) -> Answer:
    if settings.EMBEDDED_DATABASE or not os.environ.get("APEPORTAL_SECRET"):
        raise Invalid("Separate processes must share DATABASE_URL and APEPORTAL_SECRET. Set both, or use `up`.")
    boot.load_django()
    boot.start_database()
    if args.process == "scheduler":
        from apeportal.jobs.tasks import start_scheduler

        start_scheduler().join()
        raise Unavailable("The scheduler stopped unexpectedly.")
    if args.process == "web":
        if not os.environ.get("APEPORTAL_URL"):
            os.environ["APEPORTAL_URL"] = f"http://localhost:{args.port}"
            if os.environ["APEPORTAL_URL"] != settings.PUBLIC_URL:
                warn(f"Links in statuses and notices will say {settings.PUBLIC_URL}. Give every process APEPORTAL_URL.")
        arguments = ["web", args.host, str(args.port)]
    else:
        arguments = ["worker", args.queue] if args.queue else ["workers"]
    os.environ["APEPORTAL_HOME"] = str(settings.HOME)
    os.chdir(ROOT)  # Python, granian and Celery each import from the current folder
    os.execv(sys.executable, [sys.executable, "-m", services.__name__, *arguments])
