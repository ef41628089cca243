"""Reads the shape of a contest off its labels and its sample submission."""

import re

import numpy as np

from teamstack.errors import UsageError, shown, some
from teamstack.submission import Sample
from teamstack.tables import Table, plain_name

_LABEL_HEADERS = (
    "label",
    "labels",
    "tags",
    "target",
    "class",
    "category",
    "label_id",
    "class_id",
    "category_id",
    "classname",
)
_GROUP_HEADER = re.compile(r"(patient|subject|lesion|group|case|study|slide) ?(u?id|no|number|code|name)?")


def id_column(table: Table, sample: Sample) -> str:
    """The column that the sample's header names, or else the first in which every row differs."""
    first = table.id_column(sample.id_header)
    candidates = [first, *table.names]
    return next((name for name in candidates if _count_distinct(table, name) == len(table)), first)


def group_column(table: Table, others: list[str]) -> str | None:
    """A column of patients or the like: folds that ignored it would leak."""
    named = [name for name in others if _GROUP_HEADER.fullmatch(plain_name(name))]
    sizes = {name: _count_distinct(table, name) for name in named}
    return min((name for name in named if 10 <= sizes[name] < len(table)), key=sizes.__getitem__, default=None)


def label_columns(table: Table, sample: Sample, others: list[str]) -> list[str]:
    asked = [table.find(header) for header in sample.answer_headers]
    if all(name in others for name in asked):
        return [name for name in asked if name]
    if len(others) == 1:
        return others
    answers = set(map(plain_name, sample.answer_headers))
    holding_them = [name for name in others if set(map(plain_name, _distinct(table, name))) == answers]
    named = [name for name in others if name in map(table.find, _LABEL_HEADERS)]
    for found in (holding_them, named):
        if len(found) == 1:
            return found
    flags = [name for name in others if _is_flag(table, name)]
    if len(flags) > 1 and (len(flags) == len(others) or len(flags) == len(sample.answer_headers)):
        return flags
    raise UsageError(
        f"which columns of {shown(table.file)} hold the labels? It has {some(others, 12)}. "
        "Name each with --label-column."
    )


def task_of(table: Table, columns: list[str], sample: Sample) -> str:
    if len(columns) > 1:
        one_each = (np.sum([table.numbers(name) for name in columns], axis=0) == 1).all()
        return "multiclass" if one_each else "multilabel"
    cells = _distinct(table, columns[0])
    if _is_flag(table, columns[0]):
        answered_in_words = sample.table.cell(sample.answer_headers[0], 0) in filter(str.isalpha, cells)
        return "multiclass" if len(sample.answer_headers) == 2 or answered_in_words else "multilabel"
    if not any(" " in cell for cell in cells) or len(cells) == len(sample.answer_headers):
        return "multiclass"
    # Tags come back in new combinations; the words of names such as "Black grass" seldom do.
    words = {word for cell in cells for word in cell.split()}
    combined = {word for cell in cells if " " in cell for word in cell.split()}
    tags = len(words) < len(cells) or all(map(str.isdigit, words)) or 2 * len(combined & cells) >= len(words)
    return "multilabel" if tags else "multiclass"


def likely_metric(task: str, classes: tuple[str, ...], sample: Sample) -> str:
    """No file states the metric, so this is only the usual one for the sample's form."""
    if len(classes) == 1:
        return "auc_macro"
    if sample.holds_probabilities:
        return "logloss" if task == "multiclass" else "auc_macro"
    if task == "multilabel":
        return "f1"
    first = sample.table.arrow_text(sample.answer_headers[0])[0].as_py() or ""
    return f"map@{len(first.split())}" if " " in first and first not in classes else "accuracy"


def _distinct(table: Table, column: str) -> set[str]:
    return {cell or "" for cell in table.arrow_text(column).unique().to_pylist()}


def _count_distinct(table: Table, column: str) -> int:
    return len(table.arrow_text(column).unique())


def _is_flag(table: Table, column: str) -> bool:
    # The first row alone gives most columns away, and reading text as numbers is slow.
    return all(np.isin(rows.numbers(column), (0, 1)).all() for rows in (table.rows_of(column, np.arange(1)), table))
