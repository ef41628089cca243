"""The contract that a team shares: the competition, its folds, predictions, metrics and submissions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from teamstack.errors import DataError, UsageError

if TYPE_CHECKING:
    from teamstack.competition import Competition, load
    from teamstack.job import Job

__all__ = ["Competition", "DataError", "Job", "UsageError", "load"]

_HOMES = {"Competition": "competition", "load": "competition", "Job": "job"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `teamstack --help` pays for neither numpy nor pyarrow.
    if name not in _HOMES:
        raise AttributeError(f"module 'teamstack' has no attribute {name!r}")
    return getattr(import_module(f"teamstack.{_HOMES[name]}"), name)
