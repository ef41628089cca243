"""One self-contained page that shows the pairs side by side."""

import base64
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader

from teamstack.files import write_text
from teamstack_train.images import as_picture, read_image

MOST_SHOWN = 60
_THUMBNAIL = 200


@dataclass(frozen=True)
class Image:
    split: str
    id: str
    path: Path
    label: str | None


@dataclass(frozen=True)
class Match:
    first: Image
    second: Image
    view: str
    similarity: float

    @property
    def labels_differ(self) -> bool:
        return None not in (self.first.label, self.second.label) and self.first.label != self.second.label


def write_page(path: Path, name: str, matches: list[Match], images: int, least_similarity: float) -> None:
    by_splits = defaultdict(list)
    for match in matches:
        by_splits[match.first.split, match.second.split].append(match)
    sections = [
        {"splits": splits, "total": len(found), "matches": _spread(found)}
        for splits, found in sorted(by_splits.items(), key=lambda item: (item[0][0] != "train", item[0][1] != "train"))
    ]
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("page.html")
    facts = {"name": name, "images": images, "pairs": len(matches), "least_similarity": least_similarity}
    write_text(path, template.render(**facts, sections=sections, thumbnail=cache(_thumbnail)))


def _spread(matches: list[Match]) -> list[Match]:
    """From the most alike to the least: the last are the ones that tell whether the threshold is right."""
    places = np.linspace(0, len(matches) - 1, min(len(matches), MOST_SHOWN)).round().astype(int)
    return [matches[place] for place in places]


def _thumbnail(path: Path) -> str:
    picture = as_picture(read_image(path, min_side=_THUMBNAIL))
    scale = min(1, _THUMBNAIL / max(picture.shape[:2]))
    size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
    small = cv2.cvtColor(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80])
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
