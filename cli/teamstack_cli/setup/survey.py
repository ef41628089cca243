"""Looks through a data folder for a contest's tables, URL lists and images."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from teamstack.errors import UsageError, shown
from teamstack.fgvc import read_fgvc
from teamstack.image_paths import image_stem
from teamstack.tables import read_table

_MOST_DEPTH = 4
_NOT_DATA = {
    "members",
    "folds",
    "submissions",
    "demo",
    "docs",
    "tests",
    "benchmarks",
    "shared",
    "cli",
    "stacking",
    "venv",
}
_TABLE_ENDINGS = (".csv", ".tsv", ".parquet", ".json")
_SPLIT_WORDS = {"train": "train", "test": "test", "holdout": "val(id(ation)?)?(?![a-z])|hold_?out"}


@dataclass
class Survey:
    folder: Path
    tables: list[Path] = field(default_factory=list)
    images: dict[Path, dict[str, str]] = field(default_factory=dict)  # In each folder, each file's name and stem.
    _contents: dict[Path, set[str]] = field(default_factory=dict)

    def split_named_by(self, path: Path) -> str | None:
        """The split that the innermost telling part of a path speaks of."""
        for part in reversed(path.relative_to(self.folder).parts):
            if split := split_named_by(part):
                return split
        return None

    def sample(self) -> Path | None:
        return the_only([path for path in self.tables if _is_sample(path)], "sample submission", "--sample")

    def tables_holding(self, what: Literal["labels", "urls"], split: str) -> list[Path]:
        tables = self._named_for(split)
        self._contents |= {path: _contents_of(path) for path in tables if path not in self._contents}
        return [path for path in tables if what in self._contents[path]]

    def _named_for(self, split: str) -> list[Path]:
        """The tables that may hold a split's labels or URLs, by their names."""
        tables = [
            path
            for path in self.tables
            if not _is_sample(path) and not re.search("fold|truth|oof|pred", path.stem.lower())
        ]
        named = [path for path in tables if split_named_by(path.stem) == split]
        if named or split != "train":
            return named
        unnamed = [path for path in tables if not split_named_by(path.stem)]
        return [path for path in unnamed if "label" in path.stem.lower()] or unnamed

    def folders_holding(self, ids: Iterable[str], split: str) -> tuple[list[Path], str]:
        """The fewest folders that hold these ids' images, and the images' usual ending."""
        wanted = set(map(image_stem, ids))
        depths = {name.count("/") for name in wanted}
        found: dict[Path, dict[str, str]] = {}
        for folder, stems in self.images.items():
            for depth in (depth for depth in depths if depth <= len(folder.parts) - len(self.folder.parts)):
                base = folder.parents[depth - 1] if depth else folder
                # Ids may restart in each split, so a folder named after another split is never taken.
                if self.split_named_by(base) in (split, None):
                    start = f"{folder.relative_to(base).as_posix()}/" if depth else ""
                    if held := {start + stem: name for name, stem in stems.items() if start + stem in wanted}:
                        found.setdefault(base, {}).update(held)
        usable = [base for base in found if self.split_named_by(base)] or list(found)
        usable.sort(key=lambda base: (-len(found[base]), next(iter(found[base].values())).endswith(("tif", "tiff"))))
        chosen, endings = [], Counter[str]()
        for base in usable:
            if new := [name for stem, name in found[base].items() if stem in wanted]:
                chosen.append(base)
                endings.update(name[name.rfind(".") :] for name in new)
                wanted.difference_update(found[base])
        return sorted(chosen), endings.most_common(1)[0][0] if endings else ""

    def class_folders(self) -> list[Path]:
        """The folders side by side, one for each class, that hold the training images."""
        by_parent: dict[Path, list[Path]] = {}
        for folder in self.images:
            if (
                folder != self.folder
                and self.split_named_by(folder.parent) in ("train", None)
                and not _is_split(folder)
            ):
                by_parent.setdefault(folder.parent, []).append(folder)
        sets = [folders for folders in by_parent.values() if len(folders) > 1]
        return max(sets, key=lambda folders: (bool(self.split_named_by(folders[0].parent)), len(folders)), default=[])


def split_named_by(name: str) -> str | None:
    splits = [split for split, words in _SPLIT_WORDS.items() if re.search(f"(?<![a-z])({words})", name.lower())]
    return splits[0] if splits else None


def survey(folder: Path) -> Survey:
    found = Survey(folder)
    for place, subfolders, names in os.walk(folder, followlinks=True):
        here = Path(place)
        depth = len(here.parts) - len(folder.parts)
        ours = _NOT_DATA if depth == 0 else set()
        subfolders[:] = sorted(
            name for name in subfolders if depth < _MOST_DEPTH and name[0] not in "._" and name not in ours
        )
        names = sorted(name for name in names if not name.startswith("."))
        if depth <= 2:
            found.tables += [here / name for name in names if name.lower().endswith(_TABLE_ENDINGS)]
        if images := {name: stem for name in names if (stem := image_stem(name)) != name}:
            found.images[here] = images
    return found


def _contents_of(path: Path) -> set[str]:
    """Which of "labels" and "urls" a file holds."""
    if path.suffix.lower() == ".json":
        with path.open("rb") as stream:
            start = stream.read(4096)
        if not any(key in start for key in (b'"images"', b'"annotations"', b'"info"')):
            return set()
        fgvc = read_fgvc(path)
        held = {"labels": any(fgvc.labels.values()), "urls": any(fgvc.urls.values())}
    else:
        table = read_table(path)
        has_urls = bool(table.find("url", "urls"))
        held = {"labels": len(table.columns) > 1 + has_urls, "urls": has_urls}
    return {what for what, is_held in held.items() if is_held}


def _is_sample(path: Path) -> bool:
    return "submission" in path.stem.lower() or path.stem.lower() == "sample"


def _is_split(folder: Path) -> bool:
    return bool(re.match(r"(train(ing)?|test|val(id(ation)?)?|holdout)[\W_\d].*", folder.name.lower() + "_"))


def the_only(paths: list[Path], what: str, flag: str) -> Path | None:
    if len(paths) > 1:
        raise UsageError(f"several files could be the {what}: {', '.join(map(shown, paths))}. Name it with {flag}.")
    return paths[0] if paths else None
