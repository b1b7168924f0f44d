"""The one filesystem layer: local paths and bucket URLs, and outputs that appear only whole."""

import os
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeAlias

import fsspec

from skysift.schemas.errors import (
    InputError,
    LimitError,
    MissingExtraError,
    MissingFileError,
    OutputExistsError,
)

Location: TypeAlias = str | os.PathLike[str]
EXTRAS = {"gs": "gcp", "s3": "s3"}
READ_AHEAD = 1 << 20
"""The clients' own default would fetch tens of megabytes for each block of a COG."""
REQUESTER_PAYS = "SKYSIFT_REQUESTER_PAYS"
"""Set to agree to pay for reads: to the billed project for gs://, to anything for s3://."""
CROWD = 50


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: Location) -> str:
    """A URL, or an absolute path with forward slashes: the form that all of skysift passes on."""
    text = os.fspath(path)
    return text.rstrip("/") if is_remote(text) else Path(os.path.abspath(text)).as_posix()


def name(path: str) -> str:
    return path.rpartition("/")[2]


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def suffix(path: str) -> str:
    return PurePosixPath(name(path)).suffix.lower()


def without_suffix(path: str) -> str:
    return path[: len(path) - len(suffix(path))]


def filesystem(path: str) -> Any:
    if not is_remote(path):
        return fsspec.filesystem("file", auto_mkdir=True)
    scheme = path.partition("://")[0]
    if scheme not in EXTRAS:
        raise InputError(f"{path}: only local paths, gs:// and s3:// can be used.")
    options: dict[str, Any] = {"use_listings_cache": False}
    options["block_size" if scheme == "gs" else "default_block_size"] = READ_AHEAD
    if payer := os.environ.get(REQUESTER_PAYS):
        options["requester_pays"] = payer if scheme == "gs" else True
    try:
        return fsspec.filesystem(scheme, **options)
    except ImportError as error:
        raise MissingExtraError.needing(f"{scheme}://", EXTRAS[scheme]) from error


def exists(path: str) -> bool:
    return bool(filesystem(path).exists(path)) if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    return bool(filesystem(path).isdir(path))


def _with_scheme(like: str, found: str) -> str:
    return f"{like.partition('://')[0]}://{found}" if is_remote(like) else found


def _stamp(info: dict[str, Any]) -> str:
    return ":".join(str(info.get(key, "")) for key in ("size", "mtime", "ETag", "generation"))


def stamp(path: str) -> str:
    """Text that changes when the file does."""
    return _stamp(filesystem(path).info(path))


def size(path: str) -> int:
    return int(filesystem(path).size(path))


def listing(folder: str, deep: bool = True) -> dict[str, str]:
    """The files in a folder, sorted, each with its stamp. Hidden files and folders are left out."""
    found = {}
    try:
        entries = filesystem(folder).ls(folder, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    for info in entries:
        path = _with_scheme(folder, info["name"]).rstrip("/")
        if name(path).startswith((".", "__MACOSX")) or path == folder:
            continue
        if info["type"] != "directory":
            found[path] = _stamp(info)
        elif deep and not (info.get("islink") and _loops(folder, path)):
            found |= listing(path)
    return dict(sorted(found.items()))


def quick_exists(near: Iterable[str]) -> Callable[[str], bool]:
    """`exists`, for many paths beside these: a folder that holds many of them is listed once."""
    crowded = [folder for folder, count in Counter(map(parent, near)).items() if count >= CROWD]
    names: dict[str, set[str]] = {}
    for folder in crowded:
        with suppress(OSError):  # files may be open to someone who may not list their folder
            found = (
                filesystem(folder).ls(folder, detail=False)
                if is_remote(folder)
                else os.listdir(folder or "/")
            )
            names[folder] = {name(path).casefold() for path in found}

    def quick(path: str) -> bool:
        known = names.get(parent(path))
        return (known is None or name(path).casefold() in known) and exists(path)

    return quick


def _loops(folder: str, link: str) -> bool:
    return Path(folder).resolve().is_relative_to(Path(link).resolve())


def glob(pattern: str) -> list[str]:
    return sorted(_with_scheme(pattern, found) for found in filesystem(pattern).glob(pattern))


def open_file(path: str) -> IO[bytes]:
    try:
        file: IO[bytes] = filesystem(path).open(path) if is_remote(path) else open(path, "rb")  # noqa: SIM115
    except FileNotFoundError as error:
        raise MissingFileError(f"{path} does not exist.") from error
    return file


def read(path: str, limit: int) -> bytes:
    with open_file(path) as file:
        if file.seek(0, os.SEEK_END) > limit:
            raise LimitError(f"{path} is larger than the limit of {limit >> 20} MiB.")
        file.seek(0)
        return file.read()


def write(path: str, data: bytes) -> None:
    with staged(path) as scratch:
        scratch.write_bytes(data)


def remove(path: str) -> None:
    if exists(path):
        filesystem(path).rm(path, recursive=True)


def check_output(path: str, overwrite: bool, marker: str | None = None) -> None:
    """Refuse, before any work, an output that may not be replaced.

    A folder output names its `marker`: the file by which skysift knows a folder as its own.
    """
    if not exists(path):
        return
    if is_folder(path):
        if marker and not filesystem(path).ls(path):
            return
        if not (marker and exists(f"{path}/{marker}")):
            raise OutputExistsError(f"{path} is a folder of other files; choose another output.")
    if not overwrite:
        raise OutputExistsError(f"{path} exists; pass --overwrite to replace it.")


def work_folder(output: str) -> str:
    """Where a job keeps finished work until its output is whole."""
    return f"{parent(output)}/.{name(output)}.work"


def fresh_work(output: str, key: str) -> str:
    """The work folder for the job with this key. What a different job left is removed."""
    if not exists(folder := f"{work_folder(output)}/{key}"):
        remove(work_folder(output))
    return folder


@contextmanager
def _scratch(path: str, near: str | None = None) -> Iterator[Path]:
    """A local path of the same name: beside `path` if it can be, so that renaming is atomic."""
    beside = None if is_remote(path) else near or parent(path) or "/"
    if beside:
        for needed in (beside, parent(path) or "/"):
            os.makedirs(needed, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".skysift-", dir=beside) as folder:
        yield Path(folder, name(path))


@contextmanager
def staged(path: str, near: str | None = None) -> Iterator[Path]:
    """A scratch path for one file, which takes the name `path` if the block ends well.

    `near` is a folder on the same disk, in which a killed process leaves the scratch file.
    """
    with _scratch(path, near) as scratch:
        yield scratch
        if is_remote(path):
            filesystem(path).put_file(str(scratch), path)
        else:
            os.replace(scratch, path)


@contextmanager
def staged_folder(path: str, marker: str) -> Iterator[Path]:
    """The same for a folder."""
    with _scratch(path) as scratch:
        scratch.mkdir()
        yield scratch
        publish(scratch.as_posix(), path, marker)


def publish(finished: str, path: str, marker: str) -> None:
    """Give a finished folder its final name, in place of what stands there."""
    if not is_remote(path):
        for scratch in list(Path(finished).rglob(".skysift-*")):  # left by a killed process
            shutil.rmtree(scratch)
        old = f"{parent(path)}/.{name(path)}.{uuid.uuid4().hex}.old"
        os.makedirs(parent(path) or "/", exist_ok=True)
        if os.path.exists(path):
            os.replace(path, old)
        shutil.move(finished, path)
        remove(old)
        return
    # A bucket cannot rename a folder. The marker goes last, so no part is taken for the whole.
    remove(path)
    bucket = filesystem(path)
    for file in sorted(listing(finished), key=lambda file: name(file) == marker):
        (bucket.cp_file if is_remote(finished) else bucket.put_file)(
            file, path + file.removeprefix(finished)
        )
    remove(finished)


def changed(path: str) -> float:
    """When a local file was last written or moved. A copy may keep its original's mtime."""
    status = os.stat(path)
    return max(status.st_mtime, status.st_ctime)
