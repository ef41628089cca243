"""How many altered copies `teamstack duplicates` finds among real photos, and how its search grows with their number.

DATA holds `planet_sample/jpg` and `grocery/train`. The baseline is the usual 64-bit DCT hash, tried in all eight
views. Without DATA, only the search is timed, on generated signatures.
"""

import argparse
import json
import time
from collections.abc import Callable
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np

from duplicates_by_hand import MOST_DIFFERING, close_pairs, hashes, opened
from teamstack.progress import track
from teamstack_cli.duplicates.search import find_pairs
from teamstack_cli.duplicates.signatures import ENOUGH_PIXELS, signatures_of
from teamstack_cli.duplicates.views import SIDE, VIEWS
from teamstack_train.images import decode_image, read_image

SIMILARITY = 0.75


def cropped(pixels: np.ndarray, share: float) -> np.ndarray:
    rows, columns = (round(share * side) for side in pixels.shape[:2])
    return pixels[rows:-rows, columns:-columns]


def stamped(pixels: np.ndarray) -> np.ndarray:
    return cv2.putText(pixels.copy(), "shop", (8, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)


# Every copy is also flipped or turned at random, and saved again as a JPEG of this quality.
CHANGES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    "saved again": (lambda p: p, 90),
    "quality 50": (lambda p: p, 50),
    "half size": (lambda p: cv2.resize(p, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 90),
    "brighter": (lambda p: cv2.convertScaleAbs(p, alpha=1.1, beta=10), 90),
    "watermark": (stamped, 90),
    "2% off each side": (lambda p: cropped(p, 0.02), 90),
    "5% off each side": (lambda p: cropped(p, 0.05), 90),
    "5% off one side": (lambda p: p[:, len(p[0]) // 20 :], 90),
}


def describe(jpeg: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Our signature, and the baseline's hashes."""
    pixels = decode_image(jpeg, min_side=ENOUGH_PIXELS, grey=True)
    return signatures_of([pixels])[0], hashes(opened(BytesIO(jpeg)))


def quality(folder: Path, copies: int) -> dict[str, object]:
    random, paths = np.random.default_rng(0), sorted(folder.iterdir())
    chosen, rows, planted = set(random.choice(len(paths), copies, replace=False).tolist()), [], []
    for number, path in enumerate(track(paths, folder.name)):
        rows.append(describe(path.read_bytes()))
        for name, (change, level) in CHANGES.items() if number in chosen else ():
            copy = np.rot90(change(read_image(path))[:, :: random.choice([1, -1])], random.integers(4))
            _, jpeg = cv2.imencode(".jpg", np.ascontiguousarray(copy[..., ::-1]), [cv2.IMWRITE_JPEG_QUALITY, level])
            planted.append((name, number, *describe(jpeg.tobytes())))
    pairs = find_pairs(np.array([row[0] for row in rows] + [copy[2] for copy in planted]), SIMILARITY)
    found = set(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True))
    codes = np.array([row[1] for row in rows])
    hits: dict[str, list[tuple[bool, bool]]] = {name: [] for name in CHANGES}
    for place, (name, number, _, code) in enumerate(planted, start=len(paths)):
        hits[name].append(((number, place) in found, np.bitwise_count(codes[number] ^ code[0]).min() <= MOST_DIFFERING))
    by_hash = len(close_pairs(codes))
    return {
        "images": len(paths),
        "found (ours, hash)": {name: np.mean(flags, axis=0).round(3).tolist() for name, flags in hits.items()},
        "pairs among the originals (ours, hash)": [int((pairs.second < len(paths)).sum()), by_hash],
    }


def search(count: int) -> dict[str, float]:
    """A tenth of the signatures are turned copies with a similarity near 0.9, and all share a common pattern."""
    random = np.random.default_rng(0)

    def noise(rows: int, size: int) -> np.ndarray:
        return random.integers(-size, size + 1, (rows, SIDE * SIDE), np.int8)

    signatures, copies = noise(count, 50) + noise(1, 25), count // 10
    for view, order in enumerate(VIEWS):
        rows = np.arange(view, copies, len(VIEWS))
        signatures[count - copies + rows] = signatures[rows][:, order] + noise(len(rows), 27)
    with_middles = np.stack([signatures, noise(count, 50)], axis=1)
    start = time.perf_counter()
    pairs = find_pairs(with_middles, SIMILARITY)
    seconds = time.perf_counter() - start
    right = int((pairs.second - pairs.first == count - copies).sum())
    # All pairs of whole images in eight views is one product of matrices.
    # A slice of it is timed, and scaled to half the square.
    values, start = signatures[:20_000].astype(np.float32), time.perf_counter()
    np.count_nonzero(values[:4000] @ values.T > 1e9)
    all_pairs = (time.perf_counter() - start) * len(VIEWS) * count**2 / 2 / (4000 * len(values))
    times = {"seconds": round(seconds, 2), "all_pairs_seconds_extrapolated": round(all_pairs)}
    return times | {"found": round(right / copies, 4), "false": len(pairs) - right}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--copies", type=int, default=200, help="photos to copy in each way")
    parser.add_argument("--sizes", type=int, nargs="*", default=[20_000, 200_000])
    arguments = parser.parse_args()
    folders = ["planet_sample/jpg", "grocery/train"] if arguments.data else []
    results = {name: quality(arguments.data / name, arguments.copies) for name in folders}
    print(json.dumps(results | {f"search_{count}": search(count) for count in arguments.sizes}))


if __name__ == "__main__":
    main()
