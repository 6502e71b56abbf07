"""Reads arrays, images and sound. Large arrays are mapped, and not held in memory."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check, in_file
from graphrewrite.core.types import Array

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".pjp", ".jp2", ".png", ".apng", ".webp", ".avif", ".gif"),
    *(".bmp", ".dib", ".tga", ".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm"),
}
SOUND_SUFFIXES = {".wav", ".wave", ".flac", ".ogg"}
_DAMAGE = (
    ValueError,
    EOFError,
    OverflowError,
    SyntaxError,
    TypeError,
    RuntimeError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what the libraries raise about a damaged file into an error that names it."""
    with in_file(path):
        try:
            yield
        except FileNotFoundError:
            raise
        except (*_DAMAGE, OSError) as error:
            raise ModelError(f"it can't be read as data: {error}") from error


def is_numeric(array: Array) -> bool:
    return array.dtype.kind in "biuf"


def read_npy(path: Path) -> Array:
    with reading(path), path.open("rb") as stream:
        known = path.suffix.lower() == ".npy" or stream.peek().startswith(np.lib.format.MAGIC_PREFIX)
        check(known, "its format isn't known: save a table as .csv, a sound as .wav, and arrays as .npy or .npz")
        return _mapped(stream)


def read_npz(path: Path) -> dict[str, Array]:
    with reading(path), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        size = sum(member.file_size for member in members)
        check(size <= limits.MAX_FILE_BYTES, f"it unpacks to {size} bytes, past the limit of {limits.MAX_FILE_BYTES}")
        arrays = {}
        for member in members:
            with archive.open(member) as packed, tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(packed, unpacked)
                unpacked.seek(0)
                array = _mapped(unpacked)
                # Each mapping holds a file open, and a dump has thousands of arrays.
                small = isinstance(array, np.memmap) and member.file_size < 2**20
                arrays[member.filename.removesuffix(".npy")] = np.array(array) if small else array
        return arrays


def _mapped(stream: IO[bytes]) -> Array:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    if dtype.hasobject:  # Only pickle could read the elements, so the array has just their shape and type.
        return np.broadcast_to(np.array(None), shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.memmap(stream, dtype, "r", stream.tell(), shape, "F" if fortran_order else "C")


def read_image(path: Path, height: int, width: int, channels: int) -> Array:
    """Pixels from 0 to 255, as rows, columns and channels, stretched to the size asked for."""
    from PIL import Image, ImageOps

    with reading(path):
        check(channels in (1, 3, 4), f"an image can't fill {channels} channels")
        try:
            with Image.open(path) as opened:
                image = ImageOps.exif_transpose(opened)
        except Image.DecompressionBombError as error:
            raise ModelError(str(error)) from error
        check(not image.mode.startswith(("I", "F")), "it has more than 8 bits for a channel: save it as .npy")
        if channels < 4 and image.has_transparency_data:
            rgba = image.convert("RGBA")
            image = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba)
            vanished = np.asarray(image).min() == 255 and np.ptp(np.asarray(rgba)[..., 3])
            check(not vanished, "it is white on a transparent ground, which counts as white: give it a background")
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, channels)


def read_sound(path: Path) -> tuple[Array, int]:
    """Frames by channels, from -1 to 1, and the frames in a second."""
    import soundfile

    with reading(path), path.open("rb") as stream, soundfile.SoundFile(stream) as sound:
        size = 4 * sound.frames * sound.channels
        check(size <= limits.MAX_FILE_BYTES, f"it unpacks to {size} bytes, past the limit of {limits.MAX_FILE_BYTES}")
        return sound.read(dtype="float32", always_2d=True), sound.samplerate
