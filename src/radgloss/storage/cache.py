"""The cache of features and compiled graphs: its place, its size and its cap."""

import os
import zlib
from pathlib import Path
from typing import Any

from radgloss.progress import log

_KEY = "[0-9a-f]" * 32
_OWN_FILES = (f"features/{_KEY}/{_KEY}.safetensors", f"graphs/{_KEY}.blob")  # the folder may hold other things


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("RADGLOSS_CACHE") or user_cache_path("radgloss"))


def checksum(data: Any) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def _cached_files() -> list[Path]:
    return [file for pattern in _OWN_FILES for file in cache_folder().glob(pattern)]


def cache_bytes() -> int:
    return sum(file.stat().st_size for file in _cached_files())


def clear_cache() -> None:
    for file in _cached_files():
        file.unlink()


def make_room(needed: int) -> bool:
    """Drops the files unused for longest. False if `needed` alone is over the cap."""
    if needed > (cap := float(os.environ.get("RADGLOSS_CACHE_GB", 10)) * 1e9):
        log.warning("Not caching %.1f GB of features: RADGLOSS_CACHE_GB allows %.1f", needed / 1e9, cap / 1e9)
        return False
    excess = cache_bytes() + needed - cap
    for file in sorted(_cached_files(), key=lambda file: file.stat().st_mtime):
        if excess <= 0:
            break
        excess -= file.stat().st_size
        file.unlink()
    return True
