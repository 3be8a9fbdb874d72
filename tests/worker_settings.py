"""The product's settings, for real workers that also run the sample jobs."""

from apeportal.jobs.names import FUNCTIONS, dotted_path
from apeportal.settings import *  # noqa: F403
from tests.job_samples import finish_at_once, last_while_present

FUNCTIONS |= {function.__name__: dotted_path(function) for function in (finish_at_once, last_while_present)}
