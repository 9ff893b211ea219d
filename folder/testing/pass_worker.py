"""The process that a pass runs in. It is started as a script, and imports none of folder.

Its standard input holds the pickled pass, and then pickled requests. Each gets one pickled answer:
(error, result), where an error is the exception's type and its traceback.
"""

import faulthandler
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any


def _apply(transform: Callable[..., Any], request: bytes, timeout: float) -> tuple[str, bytes]:
    """The name of the result's class, and the result."""
    model, *others = pickle.loads(request)
    # This ends the process even within native code, and says where it was.
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        result = transform(model, *others)
    finally:
        faulthandler.cancel_dump_traceback_later()
    result = model if result is None else result
    kind = type(result).__name__
    return kind, result.SerializeToString() if kind == type(model).__name__ else b""


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when this ends.
    faulthandler.enable()
    # The pass must neither print among the answers nor read the requests.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    passes: list[Callable[..., Any]] = []

    def answer(action: Callable[[], Any]) -> None:
        found: tuple[tuple[str, str] | None, Any]
        try:
            found = None, action()
        except BaseException as error:  # A pass may call sys.exit.
            frames = traceback.format_exception(error)
            text = "".join(frame for frame in frames if __file__ not in frame)
            found = (type(error).__name__, text), None
        sys.stdout.flush()
        pickle.dump(found, answers)
        answers.flush()

    [pickled] = pickle.load(requests)
    answer(lambda: passes.append(pickle.loads(pickled)[-1]))
    while True:  # Until the parent closes the pipe.
        answer(partial(_apply, passes[0], *pickle.load(requests)))


if __name__ == "__main__":
    with suppress(EOFError):
        serve()
