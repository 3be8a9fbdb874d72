import atexit
import os
import shutil
import tempfile
from pathlib import Path

from apeportal.storage.secrets import keep_secret, new_secret

# Most tests copy a database and drop it, which takes half the time in memory.
memory = Path("/dev/shm")
has_room = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 4 * 2**30
home = tempfile.mkdtemp(prefix="apeportal-test-", dir=memory if has_room else None)
atexit.register(shutil.rmtree, home, ignore_errors=True)
for name in ("DATABASE_URL", "CELERY_BROKER_URL", "APEPORTAL_LOG_STORE", "APEPORTAL_URL", "APEPORTAL_SECRET"):
    os.environ.pop(name, None)
os.environ |= {"APEPORTAL_HOME": home, "AWS_EC2_METADATA_DISABLED": "true", "DJANGO_ALLOW_ASYNC_UNSAFE": "1"}
# So that no test reads or writes this machine's managed settings.
os.environ["APEPORTAL_SYSTEM_ROOT"] = f"{home}/system"

keep_secret(Path(home), new_secret())

from apeportal.settings import *  # noqa: E402, F403

CELERY_TASK_ALWAYS_EAGER = True
CELERY_BROKER_URL = "memory://"
# The real hasher stays in the list, for passwords set by commands that tests run.
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher", "django.contrib.auth.hashers.PBKDF2PasswordHasher"]
