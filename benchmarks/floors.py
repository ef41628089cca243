"""The floors of commands.py: only the library calls that a command cannot avoid, and none of its own work.

Run in a simulated workspace as `floors.py STEP`. Typer takes the argument, PyYAML and pydantic read the settings, and
pyarrow reads the same files on every core and, for `import`, writes them.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.compute
import typer
import yaml
from pyarrow import csv
from pydantic import BaseModel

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


class Config(BaseModel):
    name: str


def main(step: str) -> None:
    Config.model_validate(yaml.load(Path("competition.yaml").read_text(), yaml.CSafeLoader))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(read, [path for pattern in READS[step] for path in Path().glob(pattern)]))


if __name__ == "__main__":
    typer.run(main)
