"""Read an input file from a path or an fsspec URL, with decompression and text decoding."""

import gzip
import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import IO

import charset_normalizer
import fsspec
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from ...imputation.context import set_variable
from ...imputation.errors import InputError, SetupError, format_names, prefix_errors
from ...imputation.execution import report_progress
from .local import RevalidatingFileSystem
from .operations import is_object_store

Location = str | os.PathLike[str]
MAX_IN_MEMORY_BYTES, MAX_STREAMED_BYTES = 8 * 2**30, 32 * 2**30
CHUNK_BYTES = 2**23
_DECOMPRESSION_ERRORS = EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]  # by priority; the first two need a BOM
_ZIP_METADATA = re.compile(
    r"(?i)(^|/)(\.[^./]|__MACOSX/|(readme|licen[cs]e)(\.\w+)?$|thumbs\.db$|desktop\.ini$)"
)
_read_locations: ContextVar[list[Location]] = ContextVar("read_locations")


class EmptyFileError(InputError):
    """The file has no bytes, or no records."""


def redact_url(location: Location) -> str:
    """Return ``location`` without a URL's password and query, which may be secrets."""
    text = os.fspath(location)
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text) if "://" in text else text


def resolve_filesystem(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    text = os.fspath(location)
    if "://" not in text:  # fsspec would parse "::" in a path as a chain of URLs.
        return RevalidatingFileSystem(), LocalFileSystem._strip_protocol(text)
    try:
        filesystem, path = fsspec.url_to_fs(text)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot open the URL: {error}") from None
    return RevalidatingFileSystem() if isinstance(filesystem, LocalFileSystem) else filesystem, path


def is_same_path(first: Location, second: Location) -> bool:
    """Compare two locations, allowing for links, mounts and case-insensitive filesystems."""
    return _get_ancestor_ids(first)[0] == _get_ancestor_ids(second)[0]


def is_within(location: Location, ancestor: Location) -> bool:
    """Test whether ``location`` is or is under ``ancestor``, before or after resolving links."""
    return _get_ancestor_ids(ancestor)[0] in _get_ancestor_ids(location)


def _get_ancestor_ids(location: Location) -> list[object]:
    """Return an identifier for ``location``, then one for each directory that contains it."""
    text = os.fspath(location)
    # The last URL of a chain, such as zip://a.tsv::b.zip, is the stored file.
    filesystem, path = resolve_filesystem(text.rpartition("::")[2] if "://" in text else text)
    if not isinstance(filesystem, LocalFileSystem):
        remote = PurePosixPath(posixpath.normpath(path))
        return [filesystem.unstrip_protocol(str(x)) for x in (remote, *remote.parents)]
    resolved = Path(os.path.realpath(path))
    parents = [] if ".." in Path(path).parts else Path(path).parents
    return [_get_file_id(x) for x in (resolved, *resolved.parents, *parents)]


def _get_file_id(path: Path) -> object:
    with suppress(OSError):
        if (status := path.stat()).st_ino:  # Some network filesystems report 0 for every file.
            return status.st_dev, status.st_ino
    return str(path).casefold()


def record_reads() -> AbstractContextManager[list[Location]]:
    """Collect the location of every file that is read in this context."""
    return set_variable(_read_locations, [])


@contextmanager
def open_input(location: Location) -> Iterator[bytes]:
    """Yield the decompressed bytes, and prefix any ``InputError`` with ``location``."""
    with open_input_chunks(location, MAX_IN_MEMORY_BYTES) as chunks:
        yield join_chunks(chunks)


@contextmanager
def open_input_chunks(
    location: Location, max_bytes: int = MAX_STREAMED_BYTES, decompress: bool = True
) -> Iterator[Iterator[bytes]]:
    """Like ``open_input``, but yield an iterator of one or more chunks."""
    _read_locations.get([]).append(location)
    compression = infer_compression(redact_url(location)) if decompress else None
    chunks = _iter_chunks(location, max_bytes, compression)
    with prefix_errors(redact_url(location)), closing(chunks):
        yield chunks


def join_chunks(chunks: Iterable[bytes | memoryview]) -> bytes:
    buffered, size = [], 0
    for chunk in chunks:
        _check_size(size := size + len(chunk), MAX_IN_MEMORY_BYTES)
        buffered.append(chunk)
    return b"".join(buffered)


def decode_text(data: bytes) -> str:
    """Decode with the first of ``_ENCODINGS`` in which ``data`` is valid."""
    if data.isascii() and b"\0" not in data:
        return data.decode()
    # The library's statistical ranking misreads short files, so it neither filters nor ranks.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise InputError(
            "not a text file in UTF-8, UTF-16 with a byte-order mark, or Windows-1252; "
            "a compressed file needs its extension, such as .gz"
        )
    return str(match).removeprefix("ï»¿")  # a UTF-8 BOM in front of Windows-1252 text


@contextmanager
def convert_errors(convert: Callable[[Exception], Exception]) -> Iterator[None]:
    """Convert the exceptions of parsers and filesystems, each of which has its own types."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise convert(error) from None


def wrap_parse_errors(format_name: str) -> AbstractContextManager[None]:
    prefix = f"cannot be read as {format_name}"
    return convert_errors(lambda error: InputError(f"{prefix}: {_format_error(error)}"))


def wrap_io_errors(location: Location) -> AbstractContextManager[None]:
    return convert_errors(lambda error: OSError(f"{redact_url(location)}: {_get_cause(error)}"))


def _get_cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or _format_error(error)


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _iter_chunks(
    location: Location, max_bytes: int, compression: str | None
) -> Generator[bytes, None, None]:
    filesystem, path = resolve_filesystem(location)
    size = 0
    with wrap_parse_errors("a file"):
        try:
            _check_size(file_size := filesystem.size(path) or 0, max_bytes)
            # fsspec would seek in a local file, which may be a pipe.
            is_local = isinstance(filesystem, LocalFileSystem)
            # A decompressor's small reads would each be a request. With 0, HTTP is one stream.
            block_size = CHUNK_BYTES if compression and is_object_store(filesystem) else 0
            with (
                Path(path).open("rb")
                if is_local
                else filesystem.open(path, block_size=block_size) as raw,
                _open_decompressed(raw, compression) as stream,
            ):
                while chunk := stream.read(CHUNK_BYTES):
                    _check_size(size := size + len(chunk), max_bytes)  # after decompression
                    yield chunk
                    if file_size:
                        report_progress(min(1, raw.tell() / file_size))
        except FileNotFoundError:
            is_remote = "://" in redact_url(location)
            raise InputError("no such file" + ", or server unreachable" * is_remote) from None
        except IsADirectoryError:
            raise InputError("is a directory; expected a file") from None
        except (InputError, InterruptedError, MemoryError, *_DECOMPRESSION_ERRORS):
            raise
        except Exception as error:  # Each fsspec filesystem has its own exception types.
            raise SetupError(f"cannot be read: {_format_error(error)}") from None
    if not size:
        raise EmptyFileError("the file is empty")


def _open_decompressed(file: IO[bytes], compression: str | None) -> IO[bytes]:
    if compression != "zip":
        return compr[compression](file, mode="rb")
    archive = zipfile.ZipFile(file)
    names = [x for x in archive.namelist() if not (x.endswith("/") or _ZIP_METADATA.search(x))]
    if not names:
        raise InputError("the zip archive has no data file")
    if len(names) > 1:
        raise InputError(
            f"the zip archive has {len(names)} files, {format_names(names)}; extract one"
        )
    return archive.open(names[0])


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(f"the file size exceeds the limit of {max_bytes // 2**30} GiB")
