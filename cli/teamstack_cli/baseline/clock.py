"""The time that `baseline` has left, and how far its estimates have held."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# A model may run this far past its time before it is stopped, since stopping it wastes all that it did.
_GRACE = 0.06
# The main model may run further, since without it the submission would rest on the quick first one alone.
_MAIN_GRACE = 0.25
# A model whose features were already cached says nothing of the machine, so the pace never drops far.
_QUICKEST_PACE = 0.6


class BaselineClock:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._started = seconds, time.monotonic()
        self.downloading = 0.0
        self.reserved = 0.0
        """The estimate for what must follow the last model."""
        self.is_main_running = False
        # Both start above zero, so that one short job cannot swing the pace.
        self._expected = self._taken = seconds / 10

    @property
    def elapsed(self) -> float:
        """Without the downloads."""
        return time.monotonic() - self._started - self.downloading

    @property
    def pace(self) -> float:
        """Real seconds for each estimated one."""
        return max(_QUICKEST_PACE, self._taken / self._expected)

    def left(self) -> float:
        """In the estimates' seconds."""
        return (self.seconds - self.elapsed) / self.pace - self.reserved

    def is_up(self) -> bool:
        return self.left() * self.pace < -(_MAIN_GRACE if self.is_main_running else _GRACE) * self.seconds

    def record(self, expected: float, taken: float) -> None:
        """Earlier models count half as much each time, since other programs start and stop."""
        self._expected = self._expected / 2 + expected
        self._taken = self._taken / 2 + taken

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.downloading += time.monotonic() - started
