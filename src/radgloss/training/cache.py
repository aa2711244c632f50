"""The size of the cache of features and compiled graphs, and its cap."""

import os
import shutil
from pathlib import Path

from radgloss.files import cache_folder
from radgloss.progress import log

_PARTS = ("features", "graphs")


def _cap_bytes() -> float:
    return float(os.environ.get("RADGLOSS_CACHE_GB", 10)) * 1e9


def _cached_files() -> list[Path]:
    return [file for part in _PARTS for file in (cache_folder() / part).rglob("*") if file.is_file()]


def cache_bytes() -> int:
    return sum(file.stat().st_size for file in _cached_files())


def clear_cache() -> None:
    for part in _PARTS:
        shutil.rmtree(cache_folder() / part, ignore_errors=True)


def make_room(needed: int) -> bool:
    """Drops the files unused for longest. False if `needed` alone is over the cap."""
    if needed > _cap_bytes():
        log.warning("Not caching %.1f GB of features: RADGLOSS_CACHE_GB allows %.1f", needed / 1e9, _cap_bytes() / 1e9)
        return False
    excess = cache_bytes() + needed - _cap_bytes()
    for file in sorted(_cached_files(), key=lambda file: file.stat().st_mtime):
        if excess <= 0:
            break
        excess -= file.stat().st_size
        file.unlink()
    return True
