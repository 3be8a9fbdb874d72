import os

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from apeportal.core.processes import collect_rarely

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "apeportal.settings")
collect_rarely()
application = get_wsgi_application()
get_resolver().check()  # loads every view now, so that the first request does not wait for it
