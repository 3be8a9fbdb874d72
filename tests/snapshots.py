"""A Claude Code transcript that grows, and its snapshots."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta

WORDS = [f"{stem}_{number}" for stem in ("order", "total", "rate", "line", "item") for number in range(400)]


class Growing:
    def __init__(self, seed=0, days_ago=400, words=100):
        self.random = random.Random(seed)
        self.id = str(uuid.UUID(int=self.random.getrandbits(128), version=4))
        self.time = datetime.now(UTC).replace(microsecond=0) - timedelta(days=days_ago)
        self.words = words
        self.data = b""

    def _add(self, role, content):
        self.time += timedelta(seconds=1)
        record = {
            "type": role,
            "parentUuid": None,
            "sessionId": self.id,
            "uuid": str(uuid.UUID(int=self.random.getrandbits(128), version=4)),
            "version": "2.1.0",
            "cwd": "/work",
            "timestamp": self.time.isoformat(),
            "message": {"role": role, "content": content},
        }
        self.data += json.dumps(record).encode() + b"\n"

    def turn(self, prompt="Fix the rounding."):
        """Adds a prompt, a call and its result, and returns the snapshot."""
        call = f"toolu_{self.random.getrandbits(64):x}"
        text = " ".join(self.random.choices(WORDS, k=self.words))
        self._add("user", prompt)
        self._add("assistant", [{"type": "tool_use", "id": call, "name": "Read", "input": {"file_path": "vat.py"}}])
        self._add("user", [{"type": "tool_result", "tool_use_id": call, "content": text}])
        return self.data

    def turns(self, count):
        return [self.turn() for _ in range(count)]
