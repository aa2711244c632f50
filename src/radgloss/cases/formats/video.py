"""MP4, QuickTime and AVI clips, and the MPEG streams inside DICOM."""

import os
import re
from typing import IO

import cv2

from radgloss.cases.formats.base import HEAD_BYTES, Format, Request
from radgloss.cases.limits import MAX_FRAMES, check_size
from radgloss.errors import InputError
from radgloss.schema import Picture

_CONTAINER = re.compile(rb"....ftyp(?!hei|hev|mif|msf|avi[fs]|M4A|crx)|RIFF....AVI ", re.S)
_STREAM = re.compile(rb"\0{2,3}\x01|(?:....)?(?:\x47.{187}(?:....)?){2}", re.S)


def _frame_count(file: IO[bytes]) -> int:
    """A bare stream does not say."""
    clip, count = _open(file), 0
    while count <= MAX_FRAMES and clip.grab():
        count += 1
    return count


def _open(file: IO[bytes]) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    file.seek(0)
    if not (clip := cv2.VideoCapture(file, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])).isOpened():
        raise InputError("the clip is truncated or damaged, or no decoder reads its compression")
    check_size(int(clip.get(cv2.CAP_PROP_FRAME_WIDTH)), int(clip.get(cv2.CAP_PROP_FRAME_HEIGHT)))
    return clip


def read_clip(file: IO[bytes], request: Request) -> list[Picture]:
    # FFmpeg would also take a playlist, and open what that names.
    if not ((can_seek := _CONTAINER.match(head := file.read(HEAD_BYTES))) or _STREAM.match(head)):
        raise InputError("not an MP4, AVI or MPEG clip")
    counted = 0 if can_seek else _frame_count(file)
    clip, pictures, next_frame = _open(file), list[Picture](), 0
    check_size(1, 1, frames := counted or max(1, int(clip.get(cv2.CAP_PROP_FRAME_COUNT))))
    for frame in request.places(frames):
        if can_seek:
            clip.set(cv2.CAP_PROP_POS_FRAMES, frame)
        steps, next_frame = 1 if can_seek else frame + 1 - next_frame, frame + 1
        if not all(clip.grab() for _ in range(steps)):
            if pictures and request.allow_truncated:
                break
            raise InputError(f"the clip is truncated or damaged: frame {frame + 1} of {frames} cannot be read")
        pictures.append(Picture(cv2.cvtColor(clip.retrieve()[1], cv2.COLOR_BGR2RGB), frame=frame + 1, frames=frames))
    return pictures


FORMAT = Format((".mp4", ".m4v", ".mov", ".avi"), _CONTAINER.match, read_clip)
