"""Compiled binaries on disk, shared by every job of one user."""

import marshal
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from tiletune.model.errors import InputError
from tiletune.model.files import replacing_bytes

_CHECKSUM_BYTES = 16


@dataclass(frozen=True)
class BinaryCache:
    folder: Path

    @classmethod
    def from_environment(cls) -> "BinaryCache":
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(os.environ.get("TILETUNE_CACHE") or user_cache / "tiletune").absolute()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(
                f"cannot write the binary cache {folder}: {error.strerror}; set TILETUNE_CACHE"
            ) from error
        return cls(folder)

    @staticmethod
    def key(*inputs: str) -> str:
        return blake2b("\0".join(inputs).encode(), digest_size=16).hexdigest()

    def read(self, key: str) -> dict[str, bytes] | None:
        """An entry that fails its checksum counts as missing."""
        try:
            entry = (self.folder / key).read_bytes()
        except OSError:
            return None
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return marshal.loads(content) if checksum == _checksum(key, content) else None

    def write(self, key: str, parts: dict[str, bytes]) -> None:
        content = marshal.dumps(parts)
        # On a full disk the entry is skipped, and a later job compiles again.
        with suppress(InputError), replacing_bytes(self.folder / key) as file:
            file.write(_checksum(key, content) + content)


def _checksum(key: str, content: bytes) -> bytes:
    """The checksum covers the key, so that a renamed entry is not accepted."""
    return blake2b(key.encode() + content, digest_size=_CHECKSUM_BYTES).digest()
