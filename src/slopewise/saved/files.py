"""A record as a file of strict JSON, with a checksum, and back."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from slopewise import limits
from slopewise.errors import SlopewiseError
from slopewise.release import __version__
from slopewise.saved import schema
from slopewise.saved.consistency import unsaveable
from slopewise.sources.output import PathLike, replacing

# In indented JSON no text holds a line break, so these are lists of plain values.
_FLAT_LIST = re.compile(rb"\[\n *+((?:[^\s\[\]{}\"]++(?:\n *+|(?=\]))|\"(?:[^\"\\]|\\.)*+\",?\n *+)++)\]")
_BREAK = re.compile(rb"\n *")


def checksum(text: bytes) -> str:
    """Of the content, so that it outlasts other line endings, indentation and order of keys."""
    content = json.loads(text, parse_int=float)
    content.pop("checksum", None)
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _check_size(text: bytes, culprit: str, remedy: str) -> None:
    """Parsing takes memory for each value, however few its bytes."""
    limits.MODEL_FILE_BYTES.check(len(text), culprit, remedy)
    limits.MODEL_FILE_VALUES.check(text.count(b",") + text.count(b"[") + text.count(b"{"), culprit, remedy)


def _laid_out(text: bytes) -> bytes:
    """Indented, with each list of plain values on one line."""
    indented = msgspec.json.format(text, indent=1)
    return _FLAT_LIST.sub(lambda match: b"[" + _BREAK.sub(b" ", match[1]).rstrip() + b"]", indented) + b"\n"


def write(record: schema.Model, path: PathLike, inputs: Iterable[Path]) -> None:
    remedy = "Absorb or merge the levels of large factors, or pickle the model, which keeps its rows too."
    try:
        text = msgspec.json.encode(record)
        _check_size(text, "The saved model", remedy)
        msgspec.json.decode(text, type=schema.Model)  # a number that is not finite has become null
    except (msgspec.ValidationError, UnicodeError) as error:
        raise unsaveable(f"the format has no place for one of its values ({error})", "Check the fit") from error
    text = _laid_out(msgspec.json.encode(msgspec.structs.replace(record, checksum=checksum(text))))
    _check_size(text, "The saved model", remedy)
    with replacing(path, inputs) as scratch:
        scratch.write_bytes(text)


def damaged(path: PathLike, cause: object) -> SlopewiseError:
    return SlopewiseError(
        f"{path} is damaged: {str(cause)[:300].rstrip('.')}. Use another copy, or save the model again."
    )


def _no_model(path: PathLike) -> SlopewiseError:
    return SlopewiseError(f"{path} is not a saved slopewise model. Give a file that model.save or --save wrote.")


def _bytes(path: PathLike) -> bytes:
    remedy = "Give a file that model.save or --save wrote."
    try:
        file = Path(path).expanduser()
        if not file.exists():
            raise SlopewiseError(f"There is no file {path}. Check the name and the folder.")
        if not file.is_file():
            raise _no_model(path)
        limits.MODEL_FILE_BYTES.check(file.stat().st_size, str(path), remedy)
        text = file.read_bytes()
    except OSError as error:
        raise SlopewiseError(f"Cannot read {path}: {error.strerror}. Check the file.") from error
    _check_size(text, str(path), remedy)
    return text.removeprefix(b"\xef\xbb\xbf")  # which some editors add


def _check_version(text: bytes, path: PathLike) -> None:
    if not text.lstrip().startswith(b"{"):
        raise _no_model(path)
    header = msgspec.json.decode(text, type=schema.Header)
    if header.format != schema.FORMAT:
        raise _no_model(path)
    if type(header.version) is not int or header.version < 1:
        raise damaged(path, "it states no version of the format")
    if header.version > schema.VERSION:
        raise SlopewiseError(
            f"{path} is in version {header.version} of the format, which is newer than slopewise {__version__} can "
            f"read (version {schema.VERSION}). Upgrade slopewise."
        )


def read(path: PathLike) -> schema.Model:
    text = _bytes(path)
    try:
        _check_version(text, path)
        record = msgspec.json.decode(text, type=schema.Model)
        is_intact = record.checksum == checksum(text)
    except RecursionError:
        raise damaged(path, "it is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise SlopewiseError(
            f"{path} is damaged, or holds something that a newer slopewise than {__version__} wrote: "
            f"{str(error)[:300]}. Use another copy, or upgrade slopewise."
        ) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise damaged(path, error) from None
    if not is_intact:
        raise damaged(path, "its checksum shows that it has changed since it was saved")
    return record
