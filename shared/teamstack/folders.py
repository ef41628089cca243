"""Where things lie in a workspace. It imports no library, so a command that only needs a path starts at once."""

import re
from pathlib import Path

from teamstack.errors import UsageError, shown

CONFIG_FILE = "competition.yaml"


def find_root(start: Path | str | None = None) -> Path:
    """The workspace that holds `start`, by default the current folder."""
    start = Path(start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if (folder / CONFIG_FILE).is_file():
            return folder
    place = "this folder" if start == Path.cwd() else shown(start)
    raise UsageError(
        f"there is no {CONFIG_FILE} in {place} or above it. Run `teamstack init`, or try `teamstack demo`."
    )


def visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".")) if folder.is_dir() else []


def check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+@=-]*", name):
        raise UsageError(f"{name!r} cannot name a member or a model: use letters, digits, '_', '-' and '.'.")
    return name
