"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """Brings a file, or a folder's files, to the disk: a full disk may only tell at this point."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with suppress(PermissionError), file.open("rb+") as stream:
            os.fsync(stream.fileno())


def interrupted(target: Path) -> Path | None:
    """Where the old ``target`` lies, if a process was killed just as it replaced it."""
    replaced = target.with_name(f".replaced.{target.name}")
    return replaced if replaced.exists() and not target.exists() else None


def recover(target: Path) -> None:
    """Clears up after a process that was killed in ``staged(target)``."""
    if old := interrupted(target):
        old.rename(target)
    _remove(target.with_name(f".replaced.{target.name}"))
    _remove(target.with_name(f".partial.{target.name}"))


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a hidden path beside ``target`` at which to make a file or folder, and then puts that in its place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    recover(target)
    partial = target.with_name(f".partial.{target.name}")
    try:
        yield partial
        _flush(partial)
        if target.is_dir() and partial.is_dir():
            target.rename(target.with_name(f".replaced.{target.name}"))
        partial.replace(target)
    finally:
        recover(target)


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Makes commands that run at the same time take turns at ``target``."""
    from filelock import FileLock

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = target.with_name(f".lock.{target.name}")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file, and filelock does it there
                lock.unlink()


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
