"""Choosing walks for galleries, and counting their answers."""

import json

import numpy as np
from safetensors.torch import save_file

from gaittorch.runtime.tensor_files import read_tensors

NORMAL = "nm-01", "nm-02", "nm-03", "nm-04"


def walks_of(store, subjects, view, walks):
    chosen = store.select(subjects, view)
    return chosen.take(row for row, walk in enumerate(chosen.walks) if walk.walk in walks)


def named_share(gallery, probes):
    return np.mean([match.person is not None for match in gallery.identify(probes).matches])


def named_rightly(gallery, probes):
    subjects = {walk.id: walk.subject for walk in probes.walks}
    return np.mean([m.person == subjects[m.walk] for m in gallery.identify(probes).matches])


def as_version_1(folder, strangers, names=None):
    """Write a gallery again in the first format, with these scores and a name for each row."""
    with read_tensors(folder / "people.safetensors", "gallery") as (tensors, metadata):
        del metadata["model_fingerprint"], metadata["calibrated_on"]
        for entry, name in zip(metadata["entries"], names or (), strict=False):
            entry[0] = name
    header = {"format": "gaittorch-gallery", "version": "1", "facts": json.dumps(metadata)}
    kept = {"templates": tensors["templates"].clone(), "strangers": strangers}
    save_file(kept, folder / "people.safetensors", header)
