"""Small data sets on disk, for the tests of reading."""

import io
import pickle
import tarfile
import zipfile

import numpy as np
import torch
from PIL import Image

from gaittorch.data import Walker


def walk(person=1, take=0, frames=8, size=(96, 128)):
    """uint8 frames of a synthetic walker who crosses the scene leftward."""
    masks = Walker.sample(person).render(take=take, frames=frames, size=size, travel=True, fps=12)
    return masks.numpy().astype(np.uint8) * 255


def write_frames(folder, frames, name="{:03d}.png", convert=Image.fromarray, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 1):
        convert(frame).save(folder / name.format(number), **options)
    return folder


def write_pickle(file, value, protocol=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(value, protocol))


def write_lab(root, people=("alice", "bob"), takes=2):
    for number, person in enumerate(people):
        for take in range(takes):
            write_frames(root / person / f"walk{take + 1}", walk(number, take))
    return root


def masks_of(store):
    return torch.cat([batch.masks.unpack() for batch in store.batches()])


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def files_of(root, prefix=""):
    files = sorted(file for file in root.rglob("*") if file.is_file())
    return {prefix + file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def write_archive(file, members):
    """A zip or a tar, by the file's name, of ``members``: bytes by name."""
    file.parent.mkdir(parents=True, exist_ok=True)
    ending = file.suffix[1:].lower().removeprefix("t")
    if ending == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return file
    with tarfile.open(file, "w" if ending == "ar" else f"w:{ending}") as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return file
