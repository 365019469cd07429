"""The feature cache. A key names everything that its features depend on."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gaittorch.runtime.files import cache_folder, replacing

MOST_BYTES = 4 << 30


def cached_features(key: str) -> Tensor | None:
    """The features under ``key``, or ``None`` if they are missing or damaged."""
    with suppress(OSError, SafetensorError, KeyError):
        features = load_file(_path(key))["features"]
        _path(key).touch()
        return features
    return None


def cache_features(key: str, features: Tensor) -> None:
    """Keep ``features`` if there is room, and drop those least recently used beyond the limit."""
    if features.nbytes > MOST_BYTES:
        return
    # A full disk, or another run's tidying, must not cost the result that is already in hand.
    with suppress(OSError, SafetensorError):
        with replacing(_path(key)) as partial:
            save_file({"features": features.cpu().contiguous()}, partial)
        total = 0
        files = _path(key).parent.glob("*.safetensors")
        for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
            total += file.stat().st_size
            if total > MOST_BYTES:
                file.unlink()


def _path(key: str) -> Path:
    return cache_folder("features") / f"{key}.safetensors"
