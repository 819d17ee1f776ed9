"""A child process in which a user's Python runs with no GPU.

It keeps PyTorch, the compilers and their crashes out of the driver and of Ray's workers.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tiletune.model.errors import InputError
from tiletune.model.kernels.python_kernel import Card

_KEPT_BYTES = 64 * 1024


class TracerDiedError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def triton_settings(cache: Path) -> dict[str, str]:
    """The environment that keeps Triton's binaries, and only those, in tiletune's cache."""
    return {"TRITON_CACHE_DIR": str(cache / "triton"), "TRITON_STORE_BINARY_ONLY": "1"}


class Tracer:
    def __init__(self, card: Card, cache: Path) -> None:
        if not find_spec("torch"):
            raise InputError(
                "a kernel in Python needs PyTorch: install the triton or cute-dsl extra"
            )
        self._log = tempfile.TemporaryFile(mode="a+b", buffering=0)  # noqa: SIM115
        environment = {
            **triton_settings(cache),
            "CUDA_VISIBLE_DEVICES": "",
            "CUTE_DSL_ARCH": card.arch.replace("sm", "sm_") + ("a" if card.arch[2] in "19" else ""),
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __spec__.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | environment,
        )
        self._send(card)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: str, *arguments: object) -> Any:
        """Calls "module:function" there. An InputError that it raises is raised here."""
        assert self._process.stdout
        self._log.truncate(0)
        self._send((function, arguments))
        try:
            answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise TracerDiedError(self._process.wait()) from None
        if isinstance(answer, InputError):
            raise answer
        return answer

    @property
    def output(self) -> str:
        """The start of what the last call printed."""
        self._log.seek(0)
        return self._log.read(_KEPT_BYTES).decode(errors="replace")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        # If the process has died, the read that follows says so.
        with suppress(BrokenPipeError):
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()


def _serve() -> None:
    # The user's code must neither read the requests nor print among the answers.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    card = pickle.load(requests)
    resolve_name(f"{__package__}.torch_tracing:describe_card")(card)
    if find_spec("triton"):
        resolve_name(f"{__package__}.triton_tracing:trace_for")(card)
    while requests.peek(1):
        function, arguments = pickle.load(requests)
        try:
            answer = resolve_name(function)(*arguments)
        except InputError as error:
            answer = error
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
