"""A volume becomes a few upright slices, without being held in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import IO

import numpy as np

from radgloss.cases.arrays import scale_between, with_square_pixels
from radgloss.cases.formats.base import Request
from radgloss.cases.hounsfield import are_hounsfield, fitting_window
from radgloss.cases.limits import MAX_VOLUME_BYTES, check_size
from radgloss.cases.planes import COUNTED_TOWARD, PLANES, plane_of, sample_places
from radgloss.errors import InputError
from radgloss.schema import Header, Picture

_THICK = 1.5  # times the other spacings, for an axis to be the one that was scanned along
_MOST_STRETCH = 100
_MOST_LABELS = 300
_FLAT_SHARE = 0.7  # of a mask's labelled voxels equal their neighbour
_SAMPLE_VOXELS = 200_000


@dataclass(frozen=True)
class Volume:
    shape: Sequence[int]  # the first axis varies fastest; any past the third is time
    dtype: np.dtype
    steps: np.ndarray  # row n is one voxel's step along axis n: mm to the left, back and head
    voxels: Callable[[], IO[bytes]]  # a stream that stands at the first one
    is_oriented: bool = True
    channels: int = 1  # interleaved
    slope: float = 1
    intercept: float = 0
    header: Header = field(default_factory=Header)

    @property
    def size(self) -> list[int]:
        return [*map(int, self.shape), 1, 1][:3]

    @property
    def plane_bytes(self) -> int:
        return math.prod(self.size[:2]) * self.channels * self.dtype.itemsize

    @property
    def is_colour(self) -> bool:
        return self.channels in (3, 4) and self.dtype == np.uint8


def _check(volume: Volume) -> None:
    if volume.dtype.kind not in "uif":
        raise InputError(f"its voxels are of type {volume.dtype}, which is not a picture's")
    if min(*volume.shape, volume.channels) < 1:
        raise InputError(f"has no voxels ({' x '.join(map(str, volume.shape))})")
    for across, down, deep in permutations(volume.size):
        check_size(across, down, deep)
    if volume.plane_bytes * volume.size[2] > MAX_VOLUME_BYTES or volume.plane_bytes > MAX_VOLUME_BYTES // 32:
        raise InputError(f"its voxels are over the limit of {MAX_VOLUME_BYTES // 1024**3} GB")
    with np.errstate(all="ignore"):
        spacing = np.linalg.norm(volume.steps, axis=1)
        if not (abs(np.linalg.det(volume.steps / spacing[:, None])) > 0.05 and np.isfinite(spacing).all()):
            raise InputError("its affine is wrong: it does not give three distinct directions")
    spacing = spacing[np.greater(volume.size, 1)]
    if spacing.size and spacing.max() > _MOST_STRETCH * spacing.min():
        raise InputError(f"its affine is wrong: its voxels are {' x '.join(f'{each:.3g}' for each in spacing)} mm")


def _planes(volume: Volume, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    """Those along the last axis, in rising order. The last is read too, to find a truncated file."""
    stream, following = volume.voxels(), 0
    for number in sorted({*wanted, volume.size[2] - 1}):
        try:
            stream.seek((number - following) * volume.plane_bytes, 1)
            data, following = stream.read(volume.plane_bytes), number + 1
        except EOFError:
            data = b""
        if len(data) < volume.plane_bytes:
            raise InputError(f"the volume is truncated: it ends before slice {number + 1} of {volume.size[2]}")
        if number in wanted:
            plane = np.frombuffer(data, volume.dtype).reshape(*volume.size[1::-1], -1)
            yield plane[..., : 3 if volume.is_colour else 1].swapaxes(0, 1)
    stream.read(1)  # at its end, a compressed stream checks its sum


def _slices(volume: Volume, axis: int, places: list[int]) -> np.ndarray:
    """Indexed as the volume is, with only those places along the axis, and then by channel."""
    if axis == 2:
        return np.stack(list(_planes(volume, places)), 2)
    return np.stack([plane.take(places, axis) for plane in _planes(volume, range(volume.size[2]))], 2)


def _is_mask(values: np.ndarray) -> bool:
    sample = values.ravel()[:: values.size // _SAMPLE_VOXELS | 1]
    if sample.min() != 0 or (sample != np.rint(sample)).any() or len(np.unique(sample)) > _MOST_LABELS:
        return False
    labelled = values[:, :, 1:] != 0
    return bool((labelled & (values[:, :, 1:] == values[:, :, :-1])).sum() >= _FLAT_SHARE * labelled.sum())


def _window(values: np.ndarray, header: Header) -> tuple[tuple[float, float], Header]:
    sample = values.ravel()[:: values.size // _SAMPLE_VOXELS | 1]
    if header.modality in (None, "CT") and are_hounsfield(sample):
        return fitting_window(sample), header._replace(hints=(*header.hints, "modality=CT"))
    low, high = np.percentile(sample, [0.1, 99.7]).tolist()
    return ((low, high) if high > low else (float(values.min()), float(values.max()))), header


def _scanned_axis(volume: Volume, directions: Sequence[int]) -> int:
    spacing = np.linalg.norm(volume.steps, axis=1)
    if min(volume.size) == 1:
        return 2 - volume.size[::-1].index(1)
    if volume.header.view in PLANES:
        return directions.index(PLANES.index(volume.header.view))
    return int(spacing.argmax()) if spacing.max() > _THICK * np.median(spacing) else 2


def volume_pictures(volume: Volume, request: Request) -> list[Picture]:
    _check(volume)
    spacing, header = np.linalg.norm(volume.steps, axis=1), volume.header
    facing = np.abs(volume.steps) / spacing[:, None]
    directions = max(permutations(range(3)), key=lambda order: facing[range(3), order].sum())  # one for each axis
    axis = _scanned_axis(volume, directions)
    across, down = sorted(set(range(3)) - {axis}, key=directions.__getitem__)
    backward = [at for at in range(3) if volume.steps[at, directions[at]] * COUNTED_TOWARD[directions[at]] < 0]
    count = volume.size[axis]
    wanted = request.places(count, length := count * spacing[axis])
    places = sorted({*wanted, *sample_places(count, length)})  # the window comes from them all
    stored = _slices(volume, axis, sorted(count - 1 - place if axis in backward else place for place in places))
    values = np.nan_to_num(
        np.flip(stored, tuple(backward)).transpose(axis, down, across, 3).astype(np.float32), posinf=0, neginf=0
    )
    values = values * np.float32(volume.slope) + np.float32(volume.intercept)
    if volume.is_oriented and count > 1:
        header = header._replace(view=plane_of([*volume.steps[across], *volume.steps[down]]))
    if "mask" in header.flags or (
        _is_mask(values) and (values.any() or any(map(np.any, _planes(volume, range(volume.size[2])))))
    ):
        header = Header(flags=("mask",), is_scan=False)
    window, header = ((0, 255), header) if volume.is_colour else _window(values, header)
    return [
        Picture(
            with_square_pixels(
                np.ascontiguousarray(scale_between(own if volume.is_colour else own[..., 0], *window)),
                round(float(spacing[down] / spacing[across]), 2),
            ),
            header,
            frames=math.prod(volume.shape[3:]),
            slice=place + 1,
            slices=count,
        )
        for place, own in zip(places, values, strict=True)
        if place in wanted
    ]


def positioned(file: IO[bytes], start: int, gzipped: bool = False, skip: int = 0) -> Callable[[], IO[bytes]]:
    """For `Volume.voxels`. The data begin at `start` in the file, and the voxels `skip` bytes into them."""

    def voxels() -> IO[bytes]:
        from isal.igzip import IGzipFile

        file.seek(start)
        stream: IO[bytes] = IGzipFile(fileobj=file, mode="rb") if gzipped else file  # type: ignore[assignment]
        stream.seek(skip, 1)
        return stream

    return voxels
