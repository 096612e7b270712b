"""Writing a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polars.exceptions import ComputeError

from slopewise.errors import SlopewiseError

PathLike = str | os.PathLike[str]


def _is_standard_input(target: Path) -> bool:
    try:
        return os.path.samestat(target.stat(), os.fstat(0))
    except OSError:  # no such file yet, or no standard input
        return False


def _keep_permissions(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        status = old.stat()
        with suppress(OSError):  # only members may give a file to a group, and only root to another owner
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    shutil.copymode(old, new)


def check_target(path: PathLike, inputs: Iterable[Path] = ()) -> Path:
    try:
        return _checked(path, inputs)
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: PathLike, error: Exception) -> SlopewiseError:
    cause = getattr(error, "strerror", None) or error
    return SlopewiseError(f"Cannot write {path}: {cause}. Choose another place.")


def _checked(path: PathLike, inputs: Iterable[Path]) -> Path:
    target = Path(path).expanduser().resolve()
    if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
        raise SlopewiseError(f"{path} is the data file, and writing there would destroy it. Choose another name.")
    if target.exists() and not target.is_file():
        raise SlopewiseError(f"{path} is not a regular file. Give the name of a file to write.")
    if _is_standard_input(target):
        raise SlopewiseError(f"{path} is standard input, and writing there would destroy it. Choose another name.")
    if not target.parent.is_dir():
        raise SlopewiseError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    return target


@contextmanager
def replacing(path: PathLike, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place only when the block ends without an error."""
    target = check_target(path, inputs)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".slopewise-") as folder:
            scratch = Path(folder) / target.name
            yield scratch
            if target.exists():
                _keep_permissions(target, scratch)
            scratch.replace(target)
    except (OSError, ComputeError) as error:  # the second is how polars reports a full disk
        raise _cannot_write(path, error) from error


def write_text(path: PathLike, text: str, inputs: Iterable[Path] = ()) -> None:
    with replacing(path, inputs) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
