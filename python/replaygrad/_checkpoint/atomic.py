"""Replaces a file so that a crash at any moment leaves the old one or the new one, whole."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable


def write(op: str, path: str, pieces: Iterable[bytes | memoryview]) -> None:
    """Writes the pieces to the file that `path` leads to. An error names `op` and `path`."""
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and not stat.S_ISREG(mode):
            # A pipe or a device has no contents to keep, and must not be renamed over.
            with open(path, "wb") as file:
                file.writelines(pieces)
        elif not os.path.basename(path):
            # Resolving the path would drop the slash, and make a file in the folder's place.
            raise OSError(errno.EISDIR, "the path ends in a slash; name a file in that directory")
        elif mode is not None and not os.access(path, os.W_OK):
            # A rename asks only the directory, and would replace a write-protected file.
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            _replace(os.path.realpath(path), pieces, None if mode is None else stat.S_IMODE(mode))
    except OSError as error:
        raise OSError(error.errno, f"{op}: {error.strerror or error}", path) from None


def _replace(target: str, pieces: Iterable[bytes | memoryview], mode: int | None) -> None:
    folder, name = os.path.split(target)
    # The name is cut, since the target's may be as long as a name can be.
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(8).hex()}.tmp")

    def create(path: str, flags: int) -> int:
        return os.open(path, flags, 0o666 if mode is None else mode)

    try:
        with open(temporary, "xb", opener=create) as file:
            if mode is not None:
                # The umask may have taken bits away. Some file systems have no modes to set.
                with contextlib.suppress(OSError):
                    os.chmod(temporary, mode)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    # Makes the rename last. Windows and some network file systems cannot sync a directory.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
