"""The safetensors files of models and galleries, which say what they are and of which version."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gaittorch.runtime.checksums import signed, verify
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import replacing
from gaittorch.runtime.temporary import temporary_path

VERSIONS = {"model": 2, "gallery": 2}


def write_tensors(
    path: Path, kind: str, tensors: dict[str, Tensor], metadata: dict[str, Any]
) -> None:
    """Atomically write a safetensors file that says what it is, with ``metadata`` as JSON."""
    version = str(VERSIONS[kind])
    header = {"format": f"gaittorch-{kind}", "version": version, "facts": json.dumps(metadata)}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    # safetensors writes through a private temporary file of its own. In a folder of ours, that
    # file is found after a kill.
    with replacing(path) as partial, temporary_path(path.parent) as folder:
        folder.mkdir()
        written = folder / "tensors"
        try:
            save_file(tensors, written, signed(header, tensors))
        except SafetensorError as error:
            raise DataError(f"cannot write {path}: {error}") from error
        with written.open("rb+") as stream:  # Unlike a cache, this cannot be made again.
            os.fsync(stream.fileno())
        partial.touch()
        shutil.copymode(partial, written)  # That of any new file, under the user's umask.
        written.replace(partial)


@contextmanager
def read_tensors(path: Path, kind: str) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """The tensors and metadata of such a file. A missing or wrong entry counts as damage."""
    if not path.is_file():
        raise DataError(f"there is no {kind} at {path}.")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != f"gaittorch-{kind}":
                raise DataError(f"{path} is not a gaittorch {kind}.")
            if int(header["version"]) > VERSIONS[kind]:
                raise DataError(
                    f"{path} has format version {header['version']}. Upgrade gaittorch."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            verify(header, tensors)
            yield tensors, json.loads(header["facts"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged, or is not a gaittorch {kind} ({error}).") from error
