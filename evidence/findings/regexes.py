"""The engine for patterns that run over whole logs.

The portal has RE2, which is several times faster than `re`. It has no wheel for Alpine, so the collector goes without.
A pattern that is compiled here must therefore mean the same in both, and take linear time under `re` too.
"""

import re

try:
    import re2 as engine
except ModuleNotFoundError:
    engine = re


def compile_for_bytes(pattern: str) -> re.Pattern[bytes]:
    return engine.compile(pattern.encode())
