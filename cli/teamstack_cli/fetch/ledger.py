"""What became of each id, appended as it happens, so that a killed run loses nothing."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    id: str
    url: str = ""
    reason: str = ""  # empty for an image that is in place
    detail: str = ""
    picture: str = ""
    size: int = 0
    set_aside_as: str = ""
    listed: str = ""  # all of the id's URLs at the time: a corrected list is tried afresh


class Ledger:
    """One JSON line for each event; an id's last line counts. A lost line only repeats work."""

    def __init__(self, path: Path) -> None:
        self.latest: dict[str, Entry] = {}
        self.ids_by_picture: dict[str, set[str]] = defaultdict(set)
        self._lock = Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a+b", buffering=0)
        self._file.seek(0)
        for line in self._file.read().splitlines():
            with suppress(ValueError, TypeError):  # a line that a kill cut short
                version, fields = json.loads(line)
                if version == FORMAT:
                    self._remember(Entry(**fields))

    def add(self, entry: Entry) -> None:
        # The line break comes first, to part this line from one that was cut short.
        line = "\n" + json.dumps([FORMAT, {k: v for k, v in vars(entry).items() if v != ""}])
        with self._lock:
            self._file.write(line.encode())
            self._remember(entry)

    def close(self) -> None:
        self._file.close()

    def _remember(self, entry: Entry) -> None:
        self.latest[entry.id] = entry
        if entry.picture:
            self.ids_by_picture[entry.picture].add(entry.id)
