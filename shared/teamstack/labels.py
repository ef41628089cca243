"""Labels in every form: tags, one class, one 0/1 column for each class, and FGVC JSON."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from teamstack.arrow import as_numpy, from_numpy
from teamstack.config import CompetitionConfig
from teamstack.errors import DataError, Problem, some, suggestion
from teamstack.fgvc import read_fgvc
from teamstack.files import fingerprint
from teamstack.ids import IdIndex, read_ids
from teamstack.tables import Table, plain_name, read_table

MOST_CLASSES = 20_000
MOST_CELLS = 2**32

# How R, pandas and spreadsheets write an empty cell.
_ABSENT = ("", "NA", "NaN", "nan", "<NA>", "N/A", "#N/A", "null", "NULL", "None")


@dataclass(frozen=True)
class Labels:
    """`targets` is 0/1 with a column for each class, for both tasks. `groups` holds a number for each row's group."""

    index: IdIndex
    targets: np.ndarray
    classes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    id_header: str = "id"
    label_headers: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.index)

    @property
    def ids(self) -> np.ndarray:
        return self.index.ids

    @property
    def id_order(self) -> np.ndarray:
        return self.index.order

    @cached_property
    def sorted_targets(self) -> np.ndarray:
        """The targets with rows sorted by id and columns by class name."""
        return self.targets.take(self.id_order, axis=0).take(np.argsort(self.classes), axis=1)

    @cached_property
    def fingerprint(self) -> str:
        classes = "\n".join(sorted(self.classes))
        return fingerprint(self.index.sorted_lines, classes, np.packbits(self.sorted_targets).tobytes())


def read_labels(path: Path, config: CompetitionConfig, classes: Sequence[str] = (), root: Path | None = None) -> Labels:
    """Groups are read only where `root`, the workspace, is given."""
    table = read_label_table(path)
    known = bool(classes)  # Then this is a holdout, whose headers may differ from those of the training labels.
    foreign = known or path.suffix.lower() == ".json"
    id_header = (
        table.require(config.id_column) if config.id_column and not foreign else table.id_column(config.id_column)
    )
    index = read_ids(table, id_header, "holdout" if known else "training")
    if re.fullmatch(r"(image|img|file)? ?(id|name)", plain_name(first := index.arrow[0].as_py())):
        raise table.error(f"{first!r} looks like a second header", "Keep one header row.", 0)
    headers = [name for name in table.names if name not in (id_header, table.find(config.group))]
    if config.label_columns and not (foreign and len(headers) == 1):
        headers = [table.require(name) for name in config.label_columns]
    if not headers:
        raise table.error("there is no column of labels beside the id", "Separate the columns with commas.")
    targets, classes = read_targets(table, headers, config.task, classes or config.classes)
    groups = _read_groups(table, index, id_header, config.group, root) if config.group and root else None
    return Labels(index, targets, tuple(classes), groups, id_header, tuple(headers))


def read_label_table(path: Path) -> Table:
    if path.suffix.lower() != ".json":
        return read_table(path)
    labels = read_fgvc(path).labels
    if not labels:
        raise DataError(Problem(path, "there are no annotations", "Name a file that has labels."))
    columns = {"image_id": list(labels), "label_id": [" ".join(dict.fromkeys(names)) for names in labels.values()]}
    arrays = {name: from_numpy(np.array(cells, dtype=object)) for name, cells in columns.items()}
    return Table(path, arrays, np.arange(len(labels)) + 1)


def read_targets(table: Table, headers: list[str], task: str, classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The 0/1 matrix in these columns, and its classes: those given, or else those found."""
    if len(headers) > 1 or (task == "multilabel" and _is_yes_or_no(table, headers[0], classes)):
        classes = classes or sort_classes(headers)
        columns = headers if len(headers) == len(classes) == 1 else [table.require(name) for name in classes]
        unlisted = [name for name in headers if name not in set(columns)]
        if unlisted:
            raise table.error(f"{some(unlisted)} is not a class", "Add it to `classes`, or set `label_columns`.")
        targets = np.stack([read_flags(table, name) for name in columns], axis=1)
    else:
        targets, classes = _read_names(table, headers[0], task == "multilabel", classes)
    if task == "multiclass":
        _check_one_class_each(table, targets)
    return targets, list(classes)


def sort_classes(names: Iterable[str]) -> list[str]:
    """By value where all are numbers, so that grades keep their order; otherwise by name."""
    names = sorted(names)
    return sorted(names, key=float) if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names) else names


def _is_yes_or_no(table: Table, header: str, classes: Sequence[str]) -> bool:
    if classes:
        return len(classes) == 1 and classes[0] not in table.arrow_text(header).unique().to_pylist()
    cells = {cell.lower() for cell in table.arrow_text(header).unique().to_pylist() if cell}
    return bool(cells) and cells <= {"0", "1", "0.0", "1.0", "0,0", "1,0", "true", "false", "yes", "no"}


def read_flags(table: Table, header: str) -> np.ndarray:
    values = table.numbers(header, np.float32)
    wrong = np.flatnonzero((values != 0) & (values != 1))
    if len(wrong):
        message = f"the column {header!r} holds {table.cell(header, wrong[0])!r} where 0 or 1 is expected"
        remedy = "Correct it. If the column is no class, name those that are as `label_columns` in competition.yaml."
        raise table.error(message, remedy, wrong[0])
    return values.astype(np.uint8)


def read_name_lists(
    table: Table, header: str, several: bool, classes: Sequence[str]
) -> tuple[list[list[int]], np.ndarray, list[str]]:
    """The distinct cells as lists of class numbers, which of them each row holds, and the classes."""
    encoded = table.arrow_text(header).dictionary_encode(null_encoding="encode")
    codes, distinct = as_numpy(encoded.indices), [cell or "" for cell in encoded.dictionary.to_pylist()]
    lists = [cell.split() if several else [cell] if cell else [] for cell in distinct]
    if several and classes:
        lists = [
            [] if cell == "NA" and cell not in classes else names for cell, names in zip(distinct, lists, strict=True)
        ]
    first_cell = {name: code for code, names in reversed(list(enumerate(lists))) for name in names}

    def refuse(name: str, message: str, remedy: str) -> DataError:
        return table.error(message, remedy, np.argmax(codes == first_cell[name]))

    if header in first_cell or (several and " " in header and set(header.split()) <= first_cell.keys()):
        raise table.error(
            f"the first row has the label {header!r}, so there seems to be no header", "Add a header row."
        )
    if not classes:
        classes = sort_classes(first_cell)
        if all(re.fullmatch(r"-?\d+[.,]0+", name) for name in classes):  # Whole numbers that passed through floats.
            classes = sort_classes(set(map(_plain_class, classes)))
        if len(classes) > MOST_CLASSES or len(classes) * len(table) > MOST_CELLS:
            message = (
                f"{len(classes):,} classes in {header!r} is past the limit of {MOST_CLASSES:,} ({MOST_CELLS:,} cells)"
            )
            raise table.error(message, "Check `label_columns` in competition.yaml.")
        if several and "NA" in distinct and sum("NA" in names for names in lists) == 1:
            remedy = "Empty those cells, or list the classes under `classes` in competition.yaml."
            raise refuse("NA", "'NA' could be a tag, or R's way of writing none", remedy)
        spellings: dict[str, str] = {}
        for name in classes:
            other = spellings.setdefault(_plain_class(name), name)
            if other != name:
                remedy = "Spell it one way. If they are two classes, list all under `classes` in competition.yaml."
                raise refuse(name, f"{name!r} and {other!r} look like one class", remedy)
            if several and re.search(r"[,;|]|^[\['\"]", name):
                raise refuse(name, f"the tag {name!r} holds a separator", "Separate tags with spaces only.")
    exact = {name: number for number, name in enumerate(classes)}
    plain = {_plain_class(name): number for name, number in exact.items()}
    for name in first_cell.keys() - exact.keys():
        if len(plain) == len(classes) and _plain_class(name) in plain:
            exact[name] = plain[_plain_class(name)]
    for name in sorted(first_cell.keys() - exact.keys(), key=first_cell.__getitem__):
        remedy = suggestion(name, classes) + "Correct it, or add it to `classes` in competition.yaml."
        raise refuse(name, f"{name[:80]!r} is not one of the classes", remedy)
    return [[exact[name] for name in names] for names in lists], codes, list(classes)


def _plain_class(name: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", name).casefold())


def _read_names(table: Table, header: str, several: bool, classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    lists, codes, classes = read_name_lists(table, header, several, classes)
    if not classes:
        raise table.error(f"the column {header!r} is empty", "Check `label_columns` in competition.yaml.")
    sets = np.zeros((len(lists), len(classes)), dtype=np.uint8)
    for code, members in enumerate(lists):
        sets[code, members] = 1
    return sets.take(codes, axis=0), classes


def _check_one_class_each(table: Table, targets: np.ndarray) -> None:
    if np.count_nonzero(targets) == len(targets) and targets.view(bool).any(axis=1).all():  # Quicker than adding.
        return
    per_row = targets.sum(axis=1, dtype=np.int32)
    wrong = np.flatnonzero(per_row != 1)
    message = f"the row has {per_row[wrong[0]]} classes, and a multiclass task needs one ({len(wrong):,} such rows)"
    raise table.error(message, "Give each row one class, or set `task: multilabel`.", wrong[0])


def _read_groups(table: Table, index: IdIndex, id_header: str, group: str, root: Path) -> np.ndarray:
    """A row with no group, or absent from a groups file, is a group of its own."""
    if Path(group).suffix.lower() in (".csv", ".parquet") and not table.find(group):
        listed = read_table(root / group)
        id_column = listed.id_column("id", id_header)
        column = listed.find("group") or next((name for name in listed.names if name != id_column), "group")
        cells = listed.text(listed.require(column))
        places = index.locate(listed, id_column)
        if problems := index.problems(listed, id_column, places, wanted=np.zeros(len(index), dtype=bool)):
            raise DataError(*problems)
        names = np.full(len(index), "", dtype=object)
        names[places] = cells
    else:
        listed, column = table, table.require(group)
        names = np.array(table.text(column), dtype=object)
    if all(name in _ABSENT for name in names):
        remedy = "Fill it in, or take `group` out of competition.yaml."
        raise listed.error(f"no row has a group in the column {column!r}, so the folds would ignore groups", remedy)
    keys = [
        f"group {name}" if name not in _ABSENT else f"image {image}"
        for name, image in zip(names, index.ids, strict=True)
    ]
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    return np.array([numbers[key] for key in keys])
