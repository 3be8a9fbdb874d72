"""The engine for patterns that run over whole logs.

The portal has RE2, which is several times faster than `re`. It has no wheel for Alpine, so the collector goes without.
A pattern that is compiled here must therefore mean the same in both, and take linear time under `re` too.
"""

import re

try:
    import re2 as engine

    OPTIONS = engine.Options()
    OPTIONS.max_mem = 2**26  # with the default, the union of the secrets' patterns falls back to a slow search
    OPTIONS.log_errors = False
except ModuleNotFoundError:
    engine = re
    OPTIONS = 0


def compile_for_bytes(pattern: str) -> re.Pattern[bytes]:
    return engine.compile(pattern.encode(), OPTIONS)
