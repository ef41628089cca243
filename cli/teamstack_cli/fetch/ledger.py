"""What became of each id, appended as it happens, so that a killed run loses nothing."""

import json
from collections import defaultdict
from pathlib import Path
from threading import Lock
from typing import NamedTuple

FORMAT = 1


class Entry(NamedTuple):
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
        self.ids_by_picture: dict[str, list[str]] = defaultdict(list)  # an id may be there twice
        self._lock = Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        decode = json.JSONDecoder().raw_decode  # Twice as fast as `loads` on short lines.
        with path.open(encoding="ascii", errors="replace") as lines:
            for line in lines:
                try:
                    version, fields = decode(line)[0]
                    if version == FORMAT:
                        self._remember(Entry(**fields))
                except (ValueError, TypeError):  # a line that a kill cut short
                    continue

    def add(self, entry: Entry) -> None:
        # The line break comes first, to part this line from one that was cut short.
        line = "\n" + json.dumps([FORMAT, {k: v for k, v in entry._asdict().items() if v != ""}])
        with self._lock:
            self._file.write(line.encode())
            self._remember(entry)

    def close(self) -> None:
        self._file.close()

    def _remember(self, entry: Entry) -> None:
        self.latest[entry.id] = entry
        if entry.picture:
            self.ids_by_picture[entry.picture].append(entry.id)
