"""What installed hooks run: `python -I entry.py STATE_FOLDER ACTION [ARGUMENT]...`.

It runs on every agent event, so it loads little. It always ends with status 0, and writes nothing to stdout,
which a harness would take for instructions.
"""

import gc
import os
import sys


def main(folder: str, action: str, *arguments: str) -> None:
    from evidence.collector.state import State

    state = State(folder)
    try:
        if action == "record":
            from evidence.collector.recorder import record

            record(state, arguments[0], sys.stdin.buffer.read())
        else:
            from evidence.collector import tasks

            tasks.run(state, action, *arguments)
    except Exception as error:
        message = state.note_error(action, error)
        if action != "record":
            print(f"apeportal: {message} `apeportal doctor` says more.", file=sys.stderr)


if __name__ == "__main__":
    gc.disable()  # it is soon over, and parsing a long session makes millions of objects with no cycles
    sys.path.insert(0, os.path.abspath(f"{__file__}/../../.."))  # noqa: PTH100 (pathlib is not needed yet)
    main(*sys.argv[1:])
