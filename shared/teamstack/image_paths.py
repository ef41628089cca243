"""Finds each id's image, listing each folder once instead of asking after every file."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif")


def image_stem(name: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return stem if dot + ending.lower() in IMAGE_ENDINGS else name


def find_images(ids: Iterable[str], folders: Sequence[Path], pattern: str) -> list[Path | None]:
    """The file that the pattern names, or else the same name with another image ending. None where there is neither."""

    @cache
    def listing(subfolder: str) -> tuple[dict[str, Path], dict[str, tuple[Path, str]]]:
        by_name: dict[str, Path] = {}
        by_stem: dict[str, tuple[Path, str]] = {}
        for folder in (parent / subfolder for parent in folders):
            for name in sorted(os.listdir(folder)) if folder.is_dir() else ():  # noqa: PTH208 (names suffice)
                by_name.setdefault(name, folder)
                if (stem := image_stem(name)) != name:
                    by_stem.setdefault(stem, (folder, name))
        return by_name, by_stem

    def find(image: str) -> Path | None:
        subfolder, _, name = pattern.replace("{id}", image).rpartition("/")
        by_name, by_stem = listing(subfolder)
        for candidate in (name, image_stem(name)):
            if candidate in by_name and (candidate == name or image_stem(candidate) != candidate):
                return by_name[candidate] / candidate
        found = by_stem.get(image_stem(name))
        return found[0] / found[1] if found else None

    return [find(image) for image in ids]
