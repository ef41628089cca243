"""Decide whether downloaded bytes are a usable image, and which picture they show."""

import hashlib
import zlib
from contextlib import suppress

from teamstack_cli.fetch.failures import FetchError, Reason
from teamstack_cli.fetch.options import Options
from teamstack_train.images import UnreadableImage, decode_image

SMALLEST_SIDE = 4
_DECODED_SIDE = 32
_REASONS = {
    "too large": Reason.TOO_MANY_PIXELS,
    "truncated": Reason.TRUNCATED,
}


def unwrapped(body: bytes, options: Options) -> bytes:
    """Take off the gzip wrapper that some servers add, so that any tool can open the file."""
    with suppress(zlib.error):  # raised at once by a body that has no wrapper
        inner = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, options.max_bytes + 1)
        if len(inner) > options.max_bytes:
            raise FetchError(Reason.TOO_MANY_BYTES, f"unzips to over {options.max_bytes:,} bytes")
        return inner
    return body


def identify(data: bytes, max_pixels: int) -> str:
    """A digest of the pixels, the same whatever the file's metadata. Raises FetchError."""
    try:
        pixels = decode_image(data, min_side=_DECODED_SIDE, max_pixels=max_pixels)
    except UnreadableImage as error:
        reasons = (reason for start, reason in _REASONS.items() if error.reason.startswith(start))
        raise FetchError(next(reasons, Reason.NOT_AN_IMAGE), error.reason) from None
    height, width = pixels.shape[:2]
    if min(height, width) < SMALLEST_SIDE:
        raise FetchError(Reason.TINY, f"{width}x{height} pixels")
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:24]
