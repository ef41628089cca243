"""Reads whatever is really an image, whatever its name. Loads no torch.

Pictures come back as upright RGB ``uint8``. Measurements (16-bit or many-band files) keep their
type and the order of their bands; ``as_picture`` makes those viewable.
"""

import gzip
import io
import threading
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from teamstack.errors import DataError

Pixels = NDArray[Any]

MAX_PIXELS = 100_000_000
MAX_UNZIPPED_BYTES = 256 * 2**20

_GZIP_MAGIC = b"\x1f\x8b"
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Pillow would hand some other formats (EPS) to an outside program.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF", "JPEG2000", "PPM")
# Warning filters belong to the whole process, so two threads that change them undo each other.
_CHANGING_FILTERS = threading.Lock()


class UnreadableImage(DataError):
    """A file that holds no usable image. ``reason`` says why, in a few words."""

    remedy = "Replace the file or remove it."

    def __init__(self, reason: str, source: str = "image") -> None:
        super().__init__(f"{source}: {reason}. {self.remedy}")
        self.reason = reason
        self.source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.source)


class UnopenedImage(UnreadableImage):
    """The system gave no bytes (permissions, a network disk), which says nothing about the next try."""

    remedy = "Check its permissions and its disk, then run the command again."


class MissingCodec(UnopenedImage):
    """A sound TIFF, compressed in a way that tifffile cannot undo alone, such as LZW."""

    remedy = "Run `pip install imagecodecs`, then the command again."


def read_image(
    path: str | Path, *, min_side: int | None = None, grey: bool = False, max_pixels: int = MAX_PIXELS
) -> Pixels:
    """The image at ``path`` as a height x width x channels array. See ``decode_image``."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise UnopenedImage(f"cannot be opened ({error.strerror})", str(path)) from error
    return decode_image(data, min_side=min_side, grey=grey, max_pixels=max_pixels, source=str(path))


def decode_image(
    data: bytes, *, min_side: int | None = None, grey: bool = False, max_pixels: int = MAX_PIXELS, source: str = "image"
) -> Pixels:
    """The image in ``data`` as a height x width x channels array.

    With ``min_side``, a JPEG is decoded at a half, a quarter or an eighth of its size where both
    sides stay at least that long, which is several times faster. Nothing else is resized.
    With ``grey``, a picture has one channel, and a JPEG's colour is not decoded. Measurements keep their bands.
    """
    try:
        if not data:
            raise UnreadableImage("empty file", source)
        if data.startswith(_GZIP_MAGIC):
            data = _unzip(data, source)
        if data.startswith(_TIFF_MAGIC):
            bands = _decode_bands(data, max_pixels, source)
            if bands is not None:
                return bands
        return _decode_picture(data, min_side, grey, max_pixels, source)
    except UnreadableImage:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"too large (over {max_pixels:,} pixels)", source) from error
    except UnidentifiedImageError as error:
        is_page = data.lstrip().startswith((b"<", b"{"))
        reason = "not an image (a web page or text)" if is_page else "not an image"
        raise UnreadableImage(reason, source) from error
    except Exception as error:  # Decoders raise a dozen unrelated types on damaged input.
        if "imagecodecs" in str(error):
            raise MissingCodec("its compression needs another package", source) from error
        cut_short = isinstance(error, EOFError) or "truncated" in str(error).lower()
        raise UnreadableImage("truncated" if cut_short else f"damaged ({error})", source) from error


def as_picture(pixels: Pixels) -> Pixels:
    """RGB ``uint8`` for looking at. Four bands are taken as blue, green, red, near infrared."""
    channels = pixels.shape[2]
    if pixels.dtype == np.uint8 and channels == 3:
        return pixels
    shown = pixels[..., [2, 1, 0] if channels > 3 else [0, 1, 2] if channels == 3 else [0, 0, 0]]
    values = np.nan_to_num(shown.astype(np.float32))
    low, high = np.percentile(values, [1, 99])
    picture: Pixels = np.clip((values - low) * 255 / max(high - low, 1e-6), 0, 255)
    return picture.astype(np.uint8)


def _unzip(data: bytes, source: str) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            inner = file.read(MAX_UNZIPPED_BYTES + 1)
    except (zlib.error, gzip.BadGzipFile) as error:
        raise UnreadableImage("damaged (a broken gzip stream)", source) from error
    if len(inner) > MAX_UNZIPPED_BYTES:
        raise UnreadableImage(f"too large (unzips to over {MAX_UNZIPPED_BYTES:,} bytes)", source)
    return inner


def _check_size(width: int, height: int, max_pixels: int, source: str) -> None:
    if width * height > max_pixels:
        raise UnreadableImage(f"too large ({width}x{height}, over {max_pixels:,} pixels)", source)


def _decode_bands(data: bytes, max_pixels: int, source: str) -> Pixels | None:
    """A TIFF's measurements, or None where it holds an ordinary 8-bit picture."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        # tifffile, ImageJ and OME spread one image of many bands over grey pages, and say so.
        if (file.is_shaped or file.is_imagej or file.is_ome) and page.samplesperpixel == 1:
            stack = file.series[0]
            if stack.ndim == 3 and stack.size > page.size:
                axis = 0 if stack.shape[0] < stack.shape[2] else 2
                height, width = np.delete(stack.shape, axis).tolist()
                _check_size(width, height * -(-stack.shape[axis] // 4), max_pixels, source)
                return np.ascontiguousarray(np.moveaxis(stack.asarray(), axis, -1))
        extra_bands = tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples
        if page.bitspersample <= 8 and page.samplesperpixel <= 4 and not extra_bands:
            return None
        # Planet marks near infrared as alpha, so at 16 bits no band is taken for transparency.
        depth = page.imagedepth * -(-page.samplesperpixel // 4)
        _check_size(page.imagewidth, page.imagelength * depth, max_pixels, source)
        if max(np.add(page.dataoffsets, page.databytecounts)) > len(data):
            raise UnreadableImage("truncated", source)
        pixels = page.asarray()
        if "S" not in page.axes:
            return np.repeat(pixels[..., None], 3, axis=2)
        return np.ascontiguousarray(np.moveaxis(pixels, page.axes.index("S"), -1))


def _decode_picture(data: bytes, min_side: int | None, grey: bool, max_pixels: int, source: str) -> Pixels:
    with _CHANGING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # max_pixels decides.
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    _check_size(image.width, image.height, max_pixels, source)
    image.draft("L" if grey else None, (min_side, min_side) if min_side else None)
    image.load()
    # Broken EXIF spoils no pixel. Pillow turns the image first, and fails when it writes the other tags back.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        return np.repeat(np.asarray(image).astype(np.uint16)[..., None], 3, axis=2)
    if image.has_transparency_data:
        # Product photos are cut out for white pages; the hidden pixels are often black or noise.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    # Planet's "CMYK" JPEGs hold red, green, blue and a constant 255. Pillow inverts all four on
    # reading and again here, so they come out exactly, as do real CMYK files.
    mode = "L" if grey else "RGB"
    return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
