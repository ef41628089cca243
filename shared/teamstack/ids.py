"""Ids: reading them, and matching a file's rows to the competition's by them."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teamstack.arrow import as_numpy, from_numpy
from teamstack.errors import Problem, count, some
from teamstack.tables import Table


def read_ids(table: Table, column: str) -> np.ndarray:
    """A column in which every row has an id of its own."""
    ids = table.text(column)
    distinct = set(ids)
    if "" in distinct:
        raise table.error(f"the id in column {column!r} is empty", "Fill it in, or delete the row.", ids.index(""))
    if len(distinct) < len(ids):
        repeated = [name for name, times in Counter(ids).items() if times > 1]
        second = ids.index(repeated[0], ids.index(repeated[0]) + 1)
        remedy = f"Keep one row for each image. If {column!r} is not the id, name the right column as `id_column`."
        raise table.error(f"{count(len(repeated), 'id')} repeated: {some(repeated)}", remedy, second)
    return np.array(ids, dtype=object)


class IdIndex:
    """The ids of one split, ready to be looked up. `what` names them in messages: "test", say."""

    def __init__(self, ids: np.ndarray, what: str) -> None:
        self.ids, self.what = ids, what

    @cached_property
    def arrow(self) -> pa.Array:
        return from_numpy(self.ids)

    def locate(self, table: Table, column: str) -> np.ndarray:
        """For each row of the table, the place of its id among these, or -1."""
        given = table.arrow_text(column)
        if given.equals(self.arrow):
            return np.arange(len(given))
        return as_numpy(pc.index_in(given, value_set=self.arrow))

    def problems(
        self, table: Table, column: str, places: np.ndarray, wanted: np.ndarray | None = None
    ) -> list[Problem]:
        """Extra, repeated and missing ids. `wanted` marks those that must be there; by default all."""
        times = np.bincount(places[places >= 0], minlength=len(self.ids))
        extra = np.flatnonzero(places < 0)
        absent = self.ids[(times == 0) if wanted is None else (times == 0) & wanted].tolist()
        problems = []
        if len(extra):
            cells = table.text(column)
            unknown = [cells[row] for row in extra]
            message = f"{count(len(extra), 'id')} not among the {self.what} ids: {some(unknown)}"
            remedy = _cause(unknown, absent) or "Delete those rows, or check that the file is for this split."
            problems.append(table.problem(message, remedy, extra[0]))
        if (times > 1).any():
            repeated = np.flatnonzero(times > 1)
            message = f"{count(len(repeated), 'id')} repeated: {some(self.ids[repeated].tolist())}"
            problems.append(
                table.problem(message, "Keep one row for each id.", np.flatnonzero(places == repeated[0])[1])
            )
        if absent:
            message = f"{count(len(absent), f'{self.what} id')} missing: {some(absent)}"
            problems.append(table.problem(message, "Add a row for each."))
        return problems


def _cause(unknown: Sequence[str], absent: Sequence[str]) -> str:
    """Says how the ids were rewritten, where undoing that would match them."""
    rewrites = {
        "A spreadsheet or reader took the ids for numbers: read and save that column as text.": _as_number,
        "The ids differ in letter case: write them as the competition does.": str.casefold,
        "The ids differ by a folder or a file ending: write them as the competition does.": _stem,
    }
    for remedy, rewrite in rewrites.items():
        if rewrite(unknown[0]) in set(map(rewrite, absent)):
            return remedy
    return ""


def _as_number(name: str) -> str:
    try:
        return repr(float(name.replace(",", ".") or "nan"))
    except ValueError:
        return "nan" if name in ("NA", "null", "None") else name


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rsplit(".", 1)[0]
