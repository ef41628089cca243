"""`teamstack duplicates` from start to end: the pairs, the groups that they make, and the files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from teamstack.competition import Competition
from teamstack.errors import DataError, UsageError, count, shown, some
from teamstack.files import atomic_path
from teamstack.folders import CONFIG_FILE
from teamstack.progress import say
from teamstack.tables import write_csv
from teamstack_cli.duplicates.page import Image, Match, write_page
from teamstack_cli.duplicates.search import MOST_IMAGES, Pairs, find_pairs
from teamstack_cli.duplicates.signatures import VIEW_NAMES, read_signatures
from teamstack_cli.fetch.cells import as_text


@dataclass(frozen=True)
class _Listed:
    split: str
    row: int
    path: Path


def find_duplicates(competition: Competition, folder: Path, least_similarity: float) -> list[dict[str, Any]]:
    """Write groups.csv, pairs.csv and pairs.html. Returns a row of counts for each pair of splits."""
    splits = ["train", *(["holdout"] if competition.holdout else []), "test"]
    splits = [split for split in splits if split == "train" or getattr(competition.config, f"{split}_images")]
    listed = [
        _Listed(split, row, path)
        for split in splits
        for row, path in enumerate(competition.image_paths(split))
        if path is not None
    ]
    if len(listed) > MOST_IMAGES:
        raise UsageError(f"{len(listed):,} images are past the limit of {MOST_IMAGES:,}.")
    signatures, unreadable = read_signatures([entry.path for entry in listed], competition.cache_dir / "signatures.npz")
    if len(unreadable) == len(listed):
        raise DataError(f"none of the images can be read: {next(iter(unreadable.values()))}.")
    if unreadable:
        say(f"{count(len(unreadable), 'file')} could not be read: {some(sorted(map(shown, unreadable)))}.")
    if blank := int((~signatures.any(axis=(1, 2))).sum()) - len(unreadable):
        say(f"{count(blank, 'blank image')} not compared.")

    pairs = find_pairs(signatures, least_similarity)
    images = {place: _describe(competition, listed[place]) for place in np.union1d(pairs.first, pairs.second).tolist()}
    matches = [
        Match(images[first], images[second], VIEW_NAMES[view], round(float(similarity), 4))
        for first, second, view, similarity in zip(pairs.first, pairs.second, pairs.view, pairs.similarity, strict=True)
    ]
    groups = _train_groups(competition, listed, pairs)
    parted = _groups_across_folds(competition, groups)
    groups_file = folder / "groups.csv"
    # Every command refuses folds that part a group, so a file in use must not change under them.
    if parted and (competition.root / (competition.config.group or "")).resolve() == groups_file.resolve():
        groups_file = folder / "groups-new.csv"
    write_csv(groups_file, {"id": competition.train.ids, "group": groups})
    _write_pairs(folder / "pairs.csv", matches)
    _keep_out_of_git(folder / "pairs.html")
    write_page(folder / "pairs.html", competition.config.name, matches, len(listed), least_similarity)
    _advise(competition, groups_file, groups, parted)
    return _counts(splits, matches)


def _describe(competition: Competition, entry: _Listed) -> Image:
    labels = None if entry.split == "test" else getattr(competition, entry.split)
    names = None if labels is None else [competition.classes[c] for c in labels.targets[entry.row].nonzero()[0]]
    image = competition.ids(entry.split)[entry.row]
    return Image(entry.split, image, entry.path, None if names is None else " ".join(names))


def _train_groups(competition: Competition, listed: list[_Listed], pairs: Pairs) -> np.ndarray:
    """Copies share a group, and so does all that shared one before. Groups are numbered in the order of the ids."""
    train = competition.train
    before = np.arange(len(train)) if train.groups is None else train.groups
    # A training image stands for its old group; any other image is a node of its own, through which copies may link.
    nodes = np.array([before[e.row] if e.split == "train" else len(train) + n for n, e in enumerate(listed)])
    size = len(train) + len(listed)
    links = coo_array((np.ones(len(pairs), bool), (nodes[pairs.first], nodes[pairs.second])), shape=(size, size))
    joined = connected_components(links, directed=False)[1][before]
    numbers = {group: number for number, group in enumerate(dict.fromkeys(joined[train.id_order].tolist()))}
    return np.array([numbers[group] for group in joined.tolist()])


def _groups_across_folds(competition: Competition, groups: np.ndarray) -> int:
    try:
        folds = competition.folds
    except DataError:  # there are none yet, or none that could be used
        return 0
    placed = np.unique(groups * competition.n_folds + folds) // competition.n_folds
    return int((np.bincount(placed) > 1).sum())


def _keep_out_of_git(page: Path) -> None:
    """The page holds the contest's images, which a team may not publish."""
    rules, rule = page.with_name(".gitignore"), f"/{page.name}".encode()
    before = rules.read_bytes() if rules.exists() else b""
    if rule not in before.splitlines():
        with atomic_path(rules) as temporary:
            temporary.write_bytes(before + (b"\n" if before and not before.endswith(b"\n") else b"") + rule + b"\n")


def _write_pairs(path: Path, matches: list[Match]) -> None:
    columns = {
        "split": [match.first.split for match in matches],
        "id": [as_text(match.first.id) for match in matches],
        "other_split": [match.second.split for match in matches],
        "other_id": [as_text(match.second.id) for match in matches],
        "view": [match.view for match in matches],
    }
    write_csv(path, {**columns, "similarity": [match.similarity for match in matches]})


def _advise(competition: Competition, groups_file: Path, groups: np.ndarray, parted: int) -> None:
    say(f"Wrote pairs.html, pairs.csv and {groups_file.name} in {shown(groups_file.parent)}.")
    before = competition.train.groups
    if groups.max() + 1 == (len(groups) if before is None else len(np.unique(before))):
        say("No copies need keeping in one fold, beyond any groups that are set already.")
        return
    path = groups_file.resolve()
    named = path.relative_to(competition.root) if path.is_relative_to(competition.root) else path
    say(f"To keep copies in one fold, set `group: {named.as_posix()}` in {CONFIG_FILE} before `teamstack folds`.")
    if parted:
        say(
            f"The present folds part {count(parted, 'group')} of copies. "
            "With that setting, they must be made again (`teamstack folds --force`) and every model retrained."
        )
    if (largest := np.bincount(groups).max()) > len(groups) / competition.n_folds:
        say(f"One group has {largest:,} images, more than a fold. Look at the page, and perhaps raise --similarity.")


def _counts(splits: list[str], matches: list[Match]) -> list[dict[str, Any]]:
    rows = []
    for place, split in enumerate(splits):
        for other in splits[place:]:
            found = [match for match in matches if (match.first.split, match.second.split) == (split, other)]
            rows.append(
                {
                    "split": split,
                    "other_split": other,
                    "pairs": len(found),
                    "flipped_or_turned": sum(match.view != VIEW_NAMES[0] for match in found),
                    "labels_differ": None if other == "test" else sum(match.labels_differ for match in found),
                }
            )
    return rows
