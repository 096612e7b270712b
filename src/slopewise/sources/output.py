"""Writing a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from slopewise.errors import SlopewiseError

PathLike = str | os.PathLike[str]


def check_target(path: PathLike, inputs: Iterable[Path] = ()) -> Path:
    target = Path(path).expanduser().resolve()
    if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
        raise SlopewiseError(f"{path} is the data file, and writing there would destroy it. Choose another name.")
    if target.exists() and not target.is_file():
        raise SlopewiseError(f"{path} is not a regular file. Give the name of a file to write.")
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
            scratch.replace(target)
    except OSError as error:
        raise SlopewiseError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error


def write_text(path: PathLike, text: str, inputs: Iterable[Path] = ()) -> None:
    with replacing(path, inputs) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
