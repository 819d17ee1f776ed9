"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop, so that the job ends cleanly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tiletune.evaluator.workers.remote import StoppedError

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupt:
    def __init__(self) -> None:
        self.requested = False
        # Only the main thread may handle signals.
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._before = {number: signal.getsignal(number) for number in _SIGNALS if on_main_thread}

    @contextmanager
    def while_ray_starts(self) -> Iterator[None]:
        """Ray puts in a handler of its own, which answers SIGTERM with `sys.exit`."""
        try:
            yield
        except SystemExit as error:
            self.request()
            raise StoppedError from error
        finally:
            self._listen()

    def _listen(self) -> None:
        for number, before in self._before.items():
            # Under nohup, SIGHUP must stay ignored.
            if number != signal.SIGHUP or before != signal.SIG_IGN:
                signal.signal(number, self.request)

    def request(self, *_: object) -> None:
        self.requested = True

    def is_patient(self) -> bool:
        """Whether to keep waiting for an unreachable database."""
        return not self.requested

    def __enter__(self) -> "Interrupt":
        self._listen()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
