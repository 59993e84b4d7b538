"""The process in which the parsers run: `python -m hfwm.files.child`.

A small PDF or spreadsheet can ask for any amount of memory and time, and no parser bounds both.
Each request is a pickled format and the file's bytes, and each reply a line of JSON.
"""

import json
import pickle
import signal
import sys
import warnings
from contextlib import suppress
from io import BufferedReader
from typing import cast

from hfwm.files.extraction import extract, sheets
from hfwm.files.formats import UnreadableError
from hfwm.limits import FILE_TOO_COSTLY, MAX_PARSER_BYTES


def main() -> None:
    """Answer requests until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    with suppress(ImportError, ValueError):  # Windows has no such cap, or a lower one is set
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_PARSER_BYTES, MAX_PARSER_BYTES))
    requests = cast(BufferedReader, sys.stdin.buffer)
    while requests.peek(1):
        kind, data = pickle.load(requests)
        try:
            reply = json.dumps(
                {"result": sheets(data) if kind == "sheets" else extract(data, kind)}
            )
        except Exception as error:
            reply = json.dumps({"error": _message(error, "Excel" if kind == "sheets" else kind)})
        print(reply, flush=True)


def _message(error: Exception, kind: str) -> str:
    if isinstance(error, MemoryError):
        return FILE_TOO_COSTLY
    if isinstance(error, RecursionError):
        return f"The parts of this {kind} file are nested too deeply: some 300 levels are read."
    # A parser's own message may quote the file.
    return str(error) if isinstance(error, UnreadableError) else f"a damaged {kind} file."


if __name__ == "__main__":
    main()
