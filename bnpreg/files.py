"""Writes a file whole or not at all, with a checksum at its end, where HDF5 does not look."""

import os
import secrets
import zlib
from contextlib import suppress
from pathlib import Path

MARK = b"bnpreg crc32 "
TRAILER = len(MARK) + 8


def _trailer(content: memoryview) -> bytes:
    return b"%b%08x" % (MARK, zlib.crc32(content))


def write(path: Path, content: memoryview) -> None:
    """Where the system has files with no name, even a killed process leaves nothing behind."""
    draft, unnamed = path.with_name(f".bnpreg-{secrets.token_hex(8)}"), None
    with suppress(AttributeError, OSError):
        unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    try:
        with open(draft if unnamed is None else unnamed, "wb") as file:
            file.writelines([content, _trailer(content)])
            file.flush()
            os.fsync(file.fileno())
            if unnamed is not None:  # Python follows the link only when it is given a descriptor.
                os.link(f"/proc/self/fd/{unnamed}", draft, src_dir_fd=unnamed)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def checksum_holds(content: memoryview) -> bool | None:
    """None if the content ends in no checksum."""
    trailer = bytes(content[-TRAILER:])
    return trailer == _trailer(content[:-TRAILER]) if trailer.startswith(MARK) else None
