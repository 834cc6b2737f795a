"""The decoded size of an image, a sound or a video, from its header alone."""

from __future__ import annotations

import importlib
import re
import warnings
from collections.abc import Callable
from functools import cache
from typing import IO, Any

_ENDINGS_BY_KIND = {
    "image": "jpg jpeg png gif bmp tif tiff webp avif ppm pgm jp2",
    "sound": "wav flac ogg oga opus mp3 aif aiff au",
    "video": "mp4 m4a m4v mov mkv webm avi aac wma mpg mpeg",
}
ENDINGS = {each: kind for kind, endings in _ENDINGS_BY_KIND.items() for each in endings.split()}
_MAGIC = re.compile(
    rb"(?s)(?P<image>\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftypavif)"
    rb"|(?P<sound>RIFF....WAVE|fLaC|OggS|ID3[\2-\4]|FORM....AIF)"
    rb"|(?P<video>....ftyp|\x1aE\xdf\xa3|RIFF....AVI )"
)
_SAMPLE_BYTES = 4  # sound is nearly always decoded to float32
_PIXEL_BYTES = 3  # and pictures to RGB, also those stored with fewer bands


def kind_by_content(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def kind_by_name(name: str) -> str | None:
    return ENDINGS.get(name.rpartition(".")[2].lower())


def decoded_bytes(kind: str, file: IO[bytes], name: str, findings: dict[str, str]) -> int:
    """Returns 0 and adds a finding if the size is unknown: builds often skip a few broken files."""
    module, package, measure = _PROBES[kind]
    if (library := _library(module)) is None:
        findings.setdefault(
            "media_not_measured",
            f"Without {package}, files such as {name} count at their size on disk, so the "
            f"one that is largest when decoded may be in no sample: pip install {package}.",
        )
        return 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return measure(library, file)
    except Exception as error:  # each library has error classes of its own
        if too_many := re.search(r"Image size \((\d+) pixels\)", str(error)):
            return int(too_many[1]) * _PIXEL_BYTES
        findings.setdefault(
            "unreadable_media", f"{name} may be damaged: {package} cannot read its header."
        )
        return 0


@cache
def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):  # soundfile raises OSError without libsndfile
        return None


def _image_bytes(library: Any, file: IO[bytes]) -> int:
    image = library.open(file)
    pixel_bytes = 4 if image.mode in ("I", "F") else max(len(image.getbands()), _PIXEL_BYTES)
    return int(image.width * image.height * pixel_bytes * getattr(image, "n_frames", 1))


def _sound_bytes(library: Any, file: IO[bytes]) -> int:
    with library.SoundFile(file) as sound:
        if sound.frames >= 2**62:
            raise ValueError("its length is not known")
        return int(sound.frames * sound.channels * _SAMPLE_BYTES)


def _video_bytes(library: Any, file: IO[bytes]) -> int:
    # The list keeps FFmpeg from following playlists, which name other files and URLs.
    options = {"format_whitelist": "mov,matroska,avi,aac,asf,mpeg,mpegts,mpegvideo"}
    with library.open(file, "r", container_options=options) as container:
        seconds = (container.duration or 0) / library.time_base
        pictures = sum(
            each.width * each.height * (each.frames or seconds * float(each.average_rate or 30))
            for each in container.streams.video
        )
        samples = sum(each.rate * each.channels * seconds for each in container.streams.audio)
    return int(pictures * _PIXEL_BYTES + samples * _SAMPLE_BYTES)


_PROBES: dict[str, tuple[str, str, Callable[[Any, IO[bytes]], int]]] = {
    "image": ("PIL.Image", "pillow", _image_bytes),
    "sound": ("soundfile", "soundfile", _sound_bytes),
    "video": ("av", "av", _video_bytes),
}
