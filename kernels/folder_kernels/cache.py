"""Machine code on disk. It is code that we run, so only the user's own, whole files count."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size
_WRITABLE_BY_OTHERS = 0o022


def directory() -> Path:
    return Path(os.environ.get("FOLDER_CACHE_DIR") or platformdirs.user_cache_dir("folder", False))


def read(key: bytes) -> bytes | None:
    """None if the entry is missing or damaged, or if another user could have written it."""
    path = _path(key)
    with suppress(OSError):
        if _is_private(path.parent.stat()):
            with path.open("rb") as file:
                digest, payload = file.read(_DIGEST_BYTES), file.read()
                if _is_private(os.fstat(file.fileno())) and digest == _digest(key, payload):
                    return payload
    return None


def write(key: bytes, payload: bytes) -> None:
    """An entry appears whole or not at all. A failure only means compiling again next time."""
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(".tmp", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, payload) + payload)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _path(key: bytes) -> Path:
    return directory() / "kernels" / hashlib.sha256(key).hexdigest()[:32]


def _digest(key: bytes, payload: bytes) -> bytes:
    return hashlib.sha256(key + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows: the folder inherits the profile's access list.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS
