"""A small signature of each image, in which every region counts alike.

An ordinary perceptual hash is ruled by an image's strongest feature, so it matches two hazy chips by their gradient,
or two products by their frame. Here shading is taken out and contrast is evened out first: two signatures correlate
only where the detail agrees all over the picture.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from teamstack.files import atomic_path, fingerprint
from teamstack.progress import track
from teamstack_train.images import UnreadableImage, as_picture, read_image

SIDE = 24
_VERSION = "2"
_SHADING_BLUR = 1.5
_CONTRAST_BLUR = 2.0
# In grey levels. Detail below the first is mostly compression noise, and below the second there is none.
_NOISE = 0.5
_BLANK = 0.03
_STEPS = 32
_MARGIN = 0.04
_BATCH = 256

_GRID = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
_VIEWS = {
    "as it is": _GRID,
    "mirrored": _GRID[:, ::-1],
    "flipped": _GRID[::-1],
    "turned left": np.rot90(_GRID),
    "turned by half": np.rot90(_GRID, 2),
    "turned right": np.rot90(_GRID, 3),
    "transposed": _GRID.T,
    "anti-transposed": np.rot90(_GRID, 2).T,
}
VIEW_NAMES = list(_VIEWS)
# signature[VIEWS[v]] is the signature of the image in view v.
VIEWS = np.stack([view.ravel() for view in _VIEWS.values()])


def signature(pixels: np.ndarray) -> np.ndarray:
    """A row for the whole image, and one for its middle, which a slightly cropped copy resembles."""
    grey = cv2.cvtColor(as_picture(pixels), cv2.COLOR_RGB2GRAY).astype(np.float32)
    height, width = grey.shape
    top, left = round(_MARGIN * height), round(_MARGIN * width)
    return np.stack([_detail(grey), _detail(grey[top : height - top, left : width - left])])


def _detail(grey: np.ndarray) -> np.ndarray:
    """All zeros for a blank image, which matches nothing."""
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    detail = small - _blurred(small, _SHADING_BLUR)
    # The outermost pixels differ from their surroundings in any image with a gradient.
    if detail[3:-3, 3:-3].std() < _BLANK:
        return np.zeros(SIDE * SIDE, np.int8)
    even = detail / np.sqrt(_blurred(detail * detail, _CONTRAST_BLUR) + _NOISE**2)
    return np.clip(np.rint(even * _STEPS), -127, 127).astype(np.int8).ravel()


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def read_signatures(paths: list[Path], cache: Path) -> tuple[np.ndarray, dict[Path, str]]:
    """A signature for each path, and why some files could not be read. Unchanged files are taken from the cache."""
    keys = [_key(path) for path in paths]
    signatures, is_known = np.zeros((len(paths), 2, SIDE * SIDE), np.int8), np.zeros(len(paths), bool)
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(cache) as stored:
        places = {key: place for place, key in enumerate(stored["keys"].tolist())}
        found = np.array([places.get(key, -1) for key in keys], int)
        signatures[found >= 0] = stored["signatures"][found[found >= 0]]
        is_known = found >= 0
    unreadable = {}

    def read(row: int) -> None:
        try:
            signatures[row] = signature(read_image(paths[row], min_side=4 * SIDE))
            is_known[row] = True
        except UnreadableImage as error:
            unreadable[paths[row]] = error.reason

    wanted = np.flatnonzero(~is_known).tolist()
    try:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            batches = (wanted[start : start + _BATCH] for start in range(0, len(wanted), _BATCH))
            for _ in track((done for batch in batches for done in pool.map(read, batch)), "Reading", len(wanted)):
                pass
    finally:  # after Ctrl-C too
        if wanted:
            with atomic_path(cache) as temporary:
                np.savez(temporary, keys=np.array(keys, "S")[is_known], signatures=signatures[is_known])
    return signatures, unreadable


def _key(path: Path) -> bytes:
    with suppress(OSError):  # a broken link, say, which reading will report
        status = path.stat()
        return fingerprint(_VERSION, os.fsencode(path), f"{status.st_size} {status.st_mtime_ns}").encode()
    return b"absent"
