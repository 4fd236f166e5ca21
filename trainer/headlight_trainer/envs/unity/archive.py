"""Unpacks a zipped build, once, into the user's cache."""

import errno
import hashlib
import lzma
import stat
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from headlight_trainer.utils import limits
from headlight_trainer.utils.cache import cache_folder
from headlight_xorg.errors import HeadlightError

# What zipfile and its decompressors raise for a damaged, encrypted or unsupported archive.
_DAMAGED_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    MemoryError,
)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM)


def unpack(archive: Path) -> Path:
    """Return the folder that holds the archive's files. Equal archives share one."""
    try:
        with zipfile.ZipFile(archive) as opened:
            entries = opened.infolist()
            for entry in entries:  # some Windows tools write backslashes
                entry.filename = entry.filename.replace("\\", "/")
            _check(archive, entries)
            contents = repr([(entry.filename, entry.CRC, entry.file_size) for entry in entries])
            target = cache_folder("builds") / hashlib.sha256(contents.encode()).hexdigest()[:24]
            if not target.is_dir():
                _extract(opened, target)
            return target
    except (*_DAMAGED_ARCHIVE_ERRORS, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "it is damaged"
        if isinstance(error, OSError) and _is_cache_error(error, archive):
            raise HeadlightError(
                f"Cannot unpack {archive} into {cache_folder('builds')}: {cause}. "
                "Point XDG_CACHE_HOME at a writable folder with room, or unpack it yourself."
            ) from None
        raise HeadlightError(
            f"Cannot unpack {archive}: {cause}. Copy it again, or unpack it yourself."
        ) from None


def _is_cache_error(error: OSError, archive: Path) -> bool:
    """Tell whether the cache folder is at fault. A damaged archive can raise OSError too."""
    if error.filename == str(archive):
        return False
    return error.errno in _DISK_ERRORS or (
        error.filename is not None and not cache_folder("builds").is_dir()
    )


def _check(archive: Path, entries: list[zipfile.ZipInfo]) -> None:
    # zipfile never yields more than an entry's stated size, so the sum can be trusted.
    size = sum(entry.file_size for entry in entries)
    if size > limits.UNPACKED_ZIP_BYTES or len(entries) > limits.ZIP_ENTRIES:
        raise HeadlightError(
            f"{archive} unpacks to {size // limits.MIB:,} MiB in {len(entries):,} files, over the "
            f"limit of {limits.UNPACKED_ZIP_BYTES // limits.MIB:,} MiB or {limits.ZIP_ENTRIES:,} "
            "files. If you trust it, unpack it yourself."
        )
    for entry in entries:
        path = PurePosixPath(entry.filename)
        if path.is_absolute() or ".." in path.parts or stat.S_ISLNK(entry.external_attr >> 16):
            raise HeadlightError(
                f"{archive} holds '{entry.filename}', which is a link or leads out of the "
                "archive. Nothing was unpacked. If you trust it, unpack it yourself."
            )


def _extract(opened: zipfile.ZipFile, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".unpacking-") as scratch:
        root = Path(scratch, "build")
        root.mkdir()
        for entry in opened.infolist():
            path = Path(opened.extract(entry, root))
            if entry.external_attr >> 16 & stat.S_IXUSR:
                path.chmod(0o755)
        try:
            root.rename(target)
        except OSError:
            if not target.is_dir():  # otherwise another run got there first
                raise
