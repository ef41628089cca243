"""The floors of commands.py: only the library calls that a command cannot avoid, and none of its own work.

Run in a simulated workspace as `floors.py STEP`. It imports the libraries that the command stands on, has pyarrow read
the same files on every core and, for `import`, write them.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy  # noqa: F401
import pyarrow.compute
import typer  # noqa: F401
import yaml  # noqa: F401
from pyarrow import csv
from pydantic import BaseModel  # noqa: F401

CONTEST = ["labels.csv", "sample.csv"]
TEAM = [*CONTEST, "folds/folds.csv", "members/*/predictions/*/*"]
READS = {
    "init": CONTEST,
    "validate": TEAM,
    "board": TEAM,
    "import": [*CONTEST, "folds/folds.csv", "foreign_*.csv"],
    "apply": [*CONTEST, "new_images/*/*"],
}


def read(path: Path) -> None:
    if path.suffix == ".parquet":
        from pyarrow.parquet import ParquetFile

        ParquetFile(path).read(use_threads=False)
        return
    with path.open() as stream:
        names = stream.readline().strip().replace('"', "").split(",")
    types = {name: pyarrow.float32() for name in names if name not in ("id", "label")}
    options = csv.ReadOptions(use_threads=False, block_size=max(2**19, 2**12 * len(names)))
    table = csv.read_csv(path, options, convert_options=csv.ConvertOptions(column_types=types))
    if path.name.startswith("foreign"):
        from pyarrow.parquet import write_table

        write_table(table, f"floor_{path.stem}.parquet", use_dictionary=False, write_statistics=False)


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(read, [path for pattern in READS[sys.argv[1]] for path in Path().glob(pattern)]))
