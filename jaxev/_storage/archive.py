"""The file: a NumPy .npz archive of the arrays, with one member of JSON that describes them."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxev._storage.document import Document

VERSION = 1
"""Of the schema. Version 0 is the pickles of release a2c7506."""

_FORMAT, _MEMBER, _ARRAY = "jaxev result", "jaxev.json", ".npy"
_ZIP_START = b"PK"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, RuntimeError, ValueError)


def to_json(tree: Any) -> str:
    return json.dumps({"format": _FORMAT, "version": VERSION, "result": tree}, allow_nan=False)


def from_json(text: str | bytes, source: str) -> Any:
    try:
        header = json.loads(text)
    except ValueError as error:
        raise damaged(source, error) from error
    if not isinstance(header, dict) or header.get("format") != _FORMAT or type(header.get("version")) is not int:
        raise foreign(source)
    if header["version"] > VERSION:
        raise ValueError(
            f"{source} was written by a later jaxev, in version {header['version']} of the format. This one reads "
            f"up to version {VERSION}: upgrade jaxev"
        )
    return header.get("result")


def damaged(source: str, error: BaseException) -> ValueError:
    return ValueError(f"{source} is damaged or incomplete ({type(error).__name__}: {error})")


def foreign(source: str) -> ValueError:
    return ValueError(f"{source} is not a result that jaxev saved")


def write(path: Path, document: Document) -> None:
    """The path holds its old contents until the new ones are whole and on disk."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file: give the name of the file to write")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder of {path} does not exist")
    partial = target.with_name(f".jaxev-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_MEMBER, to_json(document.tree), zipfile.ZIP_DEFLATED)
                for name, array in document.arrays.items():
                    with archive.open(name + _ARRAY, "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def is_archive(path: Path) -> bool:
    """By its start, so that one that was cut short still counts."""
    with path.open("rb") as file:
        return file.read(len(_ZIP_START)) == _ZIP_START


def read(path: Path) -> Document:
    try:
        with zipfile.ZipFile(path) as archive:
            # NumPy reads only as much as a header says, which would skip the checksum if that were damaged.
            if name := archive.testzip():
                raise zipfile.BadZipFile(f"{name} fails its checksum")
            text = archive.read(_MEMBER) if _MEMBER in archive.namelist() else None
    except _DAMAGE as error:
        raise damaged(str(path), error) from error
    if text is None:
        raise foreign(str(path))
    tree = from_json(text, str(path))
    try:
        with np.load(path, allow_pickle=False) as members:
            return Document(tree, {name: members[name] for name in members.files if name != _MEMBER})
    except _DAMAGE as error:
        raise damaged(str(path), error) from error
