"""The server's own log lines. An exception's message could quote a session log, so only its type and place are kept."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any


def without_message(error: BaseException) -> str:
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__


class Plain(logging.Formatter):
    def formatException(self, exception: Any) -> str:
        return without_message(exception[1])


class Json(Plain):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)
