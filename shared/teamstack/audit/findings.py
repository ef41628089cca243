"""What a check has to say of a file."""

from typing import NamedTuple

# A model may fail another only as one of this many that agree.
QUORUM = 3


class Finding(NamedTuple):
    message: str
    remedy: str
    proven: bool  # undoing the mistake repairs the file, or it alone contradicts a quorum


def listed(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
