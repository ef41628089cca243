"""The one reader of users' tables, CSV or Parquet. CSV cells stay text until a number is asked for."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teamstack.arrow import as_numpy, from_numpy
from teamstack.csv_layout import find_layout
from teamstack.errors import DataError, Problem, some, suggestion
from teamstack.files import atomic_path, check_readable, not_utf8

MOST_BYTES = 16 * 2**30
MOST_COLUMNS = 50_000
MOST_CELLS = 2**32
MOST_LINE_BYTES = 4 * 2**20

_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|\.\.\.\d+")
_TRUTH_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass
class Table:
    """Named columns. One without a header, such as the row numbers that pandas and R write, is named ""."""

    file: Path
    columns: dict[str, pa.Array]
    rows: np.ndarray  # Each row's number in the file, as an editor shows it.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return [name for name in self.columns if name]

    def find(self, *candidates: str | None) -> str | None:
        """The column under the first of these names that the table has, in any letter case."""
        wanted = [name for name in candidates if name]
        exact = [name for name in wanted if name in self.columns]
        loose = [self._by_plain_name[key] for key in map(plain_name, wanted) if key in self._by_plain_name]
        return next(iter(exact + loose), None)

    def require(self, *candidates: str | None) -> str:
        found = self.find(*candidates)
        if found is None:
            name = next((name for name in candidates if name), "")
            remedy = f"{suggestion(name, self.names)}Its columns are {some(self.names, 8)}."
            raise self.error(f"there is no column {name!r}", remedy)
        return found

    def id_column(self, *candidates: str | None) -> str:
        """The column under one of these names, or else the first that is not a count of the rows."""
        found = self.find(*candidates)
        if found:
            return found
        if "" not in self.columns:
            return self.names[0]
        counts_rows = len(self.names) > 1 and all(cell.isdigit() for cell in self.text(""))
        return self.names[0] if counts_rows and len(set(self.text(self.names[0]))) == len(self) else ""

    def arrow_text(self, name: str) -> pa.Array:
        try:
            return pc.utf8_trim_whitespace(self.columns[name].cast(pa.string()))
        except pa.ArrowException:
            raise self.error(f"the column {name!r} holds {self.columns[name].type}", "Save it as text.") from None

    def text(self, name: str) -> list[str]:
        return [cell or "" for cell in self.arrow_text(name).to_pylist()]

    def numbers(self, name: str, dtype: type = np.float64) -> np.ndarray:
        """NaN wherever a cell is no number."""
        try:
            return as_numpy(self.columns[name].cast(pa.from_numpy_dtype(dtype), safe=False))
        except pa.ArrowException:
            cells = self.arrow_text(name)
        try:
            return as_numpy(pc.replace_substring(cells, ",", ".").cast(pa.from_numpy_dtype(dtype)))
        except pa.ArrowException:
            return np.array([_number(cell or "") for cell in cells.to_pylist()], dtype=dtype)

    def take(self, indices: np.ndarray) -> "Table":
        chosen = from_numpy(indices)
        return Table(self.file, {name: cells.take(chosen) for name, cells in self.columns.items()}, self.rows[indices])

    def cell(self, name: str, index: int | np.integer) -> str:
        value = self.columns[name][int(index)].as_py()
        return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)[:80]

    def problem(self, message: str, remedy: str, index: int | np.integer | None = None) -> Problem:
        return Problem(self.file, message, remedy, None if index is None else int(self.rows[index]))

    def error(self, message: str, remedy: str, index: int | np.integer | None = None) -> DataError:
        return DataError(self.problem(message, remedy, index))

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        keys = {name: plain_name(name) for name in self.names}
        times = Counter(keys.values())
        return {key: name for name, key in keys.items() if key and times[key] == 1}


def plain_name(name: str) -> str:
    """A header less what tools change in it: letter case, punctuation, a float's .0, and R's X before a digit."""
    name = re.sub(r"(?<=\d)\.0$", "", unicodedata.normalize("NFC", name))
    return re.sub(r"^x(?=\d)", "", re.sub(r"[\W_]+", " ", name.casefold()).strip())


def _number(cell: str) -> float:
    cell = cell.lower().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return float(cell[:-1]) / 100 if cell.endswith("%") else float(cell)
    except ValueError:
        return _TRUTH_WORDS.get(cell, np.nan)


def read_table(path: Path) -> Table:
    path = Path(path)
    check_readable(path, MOST_BYTES)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".gz", ".pkl", ".pickle"):
        raise DataError(Problem(path, f"{path.suffix} files are not read", "Unpack it, or save it as CSV or Parquet."))
    try:
        names, columns, rows = _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_csv(path)
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except (pa.ArrowException, OSError) as error:
        if "UTF8" in str(error):
            raise not_utf8(path) from None
        reason = " ".join(str(error).split())[:200]
        raise DataError(Problem(path, f"the file is damaged or cut short ({reason})", "Write it again.")) from None
    names = ["" if _UNNAMED.fullmatch(name) else name.strip() for name in names]
    if names[:1] == ["X"] and np.array_equal(
        Table(path, {"X": columns[0]}, rows).numbers("X"), np.arange(len(rows)) + 1
    ):
        names[0] = ""  # Row numbers that R has read back and written again.
    repeated = [name for name, times in Counter(names).items() if name and times > 1]
    if repeated:
        remedy = "Start the file with a header row that gives each column its own name."
        raise DataError(Problem(path, f"more than one column is named {some(repeated)}", remedy))
    table = Table(path, {}, rows)
    for name, column in zip(names, columns, strict=True):
        if name or not _blank(column).all():
            table.columns.setdefault(name, column)
    if not len(table) or not table.names:
        raise table.error("the file has no rows under a header", "Write it again.")
    return table


def _check_size(path: Path, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        message = f"the table is past the limit of {MOST_COLUMNS:,} columns or {MOST_CELLS:,} cells"
        raise DataError(Problem(path, message, "Check that it is the right file."))


def _read_parquet(path: Path) -> tuple[list[str], list[pa.Array], np.ndarray]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _check_size(path, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
    table.validate(full=True)
    return table.column_names, [column.combine_chunks() for column in table.columns], np.arange(len(table)) + 1


def _read_csv(path: Path) -> tuple[list[str], list[pa.Array], np.ndarray]:
    from pyarrow import csv as arrow_csv

    with path.open(encoding="utf-8-sig") as stream:
        head = list(islice(iter(lambda: stream.readline(MOST_LINE_BYTES), ""), 40))
    if any("\0" in line for line in head):
        raise not_utf8(path)
    if any(len(line) >= MOST_LINE_BYTES for line in head):
        message = f"a line is past the limit of {MOST_LINE_BYTES // 2**20} MiB"
        raise DataError(Problem(path, message, "Check that it is the right file."))
    layout = find_layout(head)
    if layout is None or layout.header_line >= len(head):
        return [], [], np.arange(0)
    _check_size(path, 1, len(layout.names))

    skipped: list[arrow_csv.InvalidRow] = []

    def skip(row: arrow_csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip" if len(skipped) < 100_000 else "error"

    places = [str(place) for place in range(len(layout.names))]
    block_bytes = max(2**19, 64 * min(max(map(len, head)), MOST_LINE_BYTES // 8))  # Small blocks stay in the cache.
    table = arrow_csv.read_csv(
        path,
        # One thread, since only then does Arrow number the rows that it refuses.
        read_options=arrow_csv.ReadOptions(
            use_threads=False, skip_rows=layout.header_line, column_names=places, block_size=block_bytes
        ),
        parse_options=arrow_csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip
        ),
        convert_options=arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
    )
    for row in skipped:
        if row.text.strip(f" \t\x1a{layout.separator}") and not row.text.startswith("#"):
            message = f"the row has {row.actual_columns} cells and the header {row.expected_columns}: {row.text[:60]!r}"
            remedy = f"Give each row one cell for each column, and quote a cell that holds {layout.separator!r}."
            raise DataError(Problem(path, message, remedy, row.number))
    rows = np.arange(len(table) + len(skipped)) + layout.header_line + 1
    rows = rows[~np.isin(rows, [row.number for row in skipped])]
    columns = [column.combine_chunks() for column in table.columns]
    keep = ~(_all_cells_are(columns, [""] * len(columns)) | _all_cells_are(columns, layout.names))
    if not keep.all():
        kept = from_numpy(np.flatnonzero(keep))
        columns, rows = [column.take(kept) for column in columns], rows[keep]
    return layout.names, columns, rows


def _all_cells_are(columns: Sequence[pa.Array], cells: Sequence[str]) -> np.ndarray:
    """Marks empty rows, and the headers left in the middle of files that were joined end to end."""
    same = np.ones(len(columns[0]), dtype=bool)
    for column, cell in zip(columns, cells, strict=True):
        same &= as_numpy(pc.equal(pc.utf8_trim_whitespace(column), from_numpy(np.array([cell]))[0]))
        if not same.any():
            break
    return same


def _blank(column: pa.Array) -> np.ndarray:
    return _all_cells_are([column], [""]) if column.type == pa.string() else np.zeros(len(column), dtype=bool)


def write_csv(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    cells = [column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()]
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*cells, strict=True))
