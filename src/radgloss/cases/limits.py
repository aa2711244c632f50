"""Sizes past which input is refused, before any memory is spent on it."""

from radgloss.errors import InputError

MAX_PIXELS = 80_000_000
MAX_SIDE = 32_768
MAX_FRAMES = 20_000
MAX_VOLUME_BYTES = 8 * 1024**3
MAX_PAGES = 2000
MAX_UNPACKED_BYTES = 2 * 1024**3
MAX_EXPANSION = 500
_ALWAYS_UNPACKED_BYTES = 64 * 1024**2


def check_size(width: int, height: int, frames: int = 1) -> None:
    if min(width, height) < 1:
        raise InputError(f"has no pixels ({width} x {height})")
    if width * height > MAX_PIXELS:
        raise InputError(f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS:,}")
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{width:,} x {height:,} pixels has a side over the limit of {MAX_SIDE:,}")
    if frames > MAX_FRAMES:
        raise InputError(f"{frames:,} frames is over the limit of {MAX_FRAMES:,}")


def check_expansion(packed: int, unpacked: int, most: float = MAX_UNPACKED_BYTES) -> None:
    limit = min(most, max(_ALWAYS_UNPACKED_BYTES, packed * MAX_EXPANSION))
    if unpacked > limit:
        raise InputError(f"{packed:,} compressed bytes unpack to more than the limit of {limit:,}")
