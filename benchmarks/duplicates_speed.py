"""`teamstack duplicates` as a whole process on generated JPEGs, beside a DCT hash and beside decoding alone.

One image in fifty is a turned copy of another. The baselines are in duplicates_by_hand.py. Their memory is that of
their largest process.
"""

import argparse
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from measuring import TEAMSTACK, measure
from teamstack_cli.output import print_table

COPY_EVERY = 50


class Shape(NamedTuple):
    images: int
    width: int = 256
    height: int = 256


SHAPES = {"tiny": Shape(50), "chips": Shape(3000), "ten_times": Shape(30_000), "photos": Shape(100, 4000, 3000)}


def build(shape: Shape, folder: Path) -> None:
    """Coarse patterns under a grain that gives the files about the size of real ones: two bits a pixel."""
    import cv2
    import numpy as np

    grain = np.random.default_rng(0).integers(0, 24, (shape.height, shape.width, 1), np.uint8).repeat(3, axis=2)

    def write(number: int) -> None:
        is_copy = number % COPY_EVERY == COPY_EVERY - 1
        pattern = np.random.default_rng(number - is_copy).integers(40, 160, (20, 20, 3), np.uint8)
        pixels = cv2.add(cv2.resize(pattern, (shape.width, shape.height)), grain)
        pixels = cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE) if is_copy else pixels
        cv2.imwrite(str(folder / f"images/{number:06}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])

    (folder / "images").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(shape.images)))
    rows = [f"{number:06},{'ab'[number % 2]}\n" for number in range(shape.images)]
    (folder / "labels.csv").write_text("".join(["id,label\n", *rows[10:]]))
    (folder / "sample.csv").write_text("".join(["id,label\n", *rows[:10]]))
    config = {"name": "copies", "task": "multiclass", "metric": "accuracy", "labels": "labels.csv"}
    config |= {"sample_submission": "sample.csv", "train_images": "images", "test_images": "images"}
    (folder / "competition.yaml").write_text(json.dumps(config))


def time_shape(name: str, folder: Path) -> dict[str, object]:
    shape = SHAPES[name]
    if not (folder / "competition.yaml").exists():
        # In its own process, since a child's peak memory starts at its parent's.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(build, (shape, folder))
    shutil.rmtree(folder / ".teamstack", ignore_errors=True)
    by_hand = [sys.executable, Path(__file__).with_name("duplicates_by_hand.py")]
    decoding, theirs = (measure([*by_hand, step], folder) for step in ("decode", "hash"))
    ours, again = (measure([TEAMSTACK, "duplicates", "--json"], folder) for _ in range(2))
    return {
        "shape": name,
        "seconds": ours.seconds,
        "gb": ours.gigabytes,
        "again": again.seconds,
        "by_hand": theirs.seconds,
        "by_hand_gb": theirs.gigabytes,
        "ratio": theirs.seconds / ours.seconds,
        "decoding": decoding.seconds,
        "planted": shape.images // COPY_EVERY,
        "pairs": sum(row["pairs"] for row in json.loads(ours.output)),
        "by_hand_pairs": len((folder / "by_hand_pairs.csv").read_text().splitlines()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--quick", action="store_true", help="only the shapes tiny and chips")
    parser.add_argument("--work", type=Path, help="keep the images in this folder, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        names = ["tiny", "chips"] if arguments.quick else arguments.shapes
        rows = [time_shape(name, (arguments.work or Path(temporary)) / name) for name in names]
    print_table(rows)
    print(json.dumps({"rows": rows}))


if __name__ == "__main__":
    main()
