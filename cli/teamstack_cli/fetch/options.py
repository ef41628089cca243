"""What the user can adjust about a download."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """The flags of `teamstack fetch`, whose help says what each one means."""

    connections: int = 128
    per_host: int = 8
    timeout: float = 20.0
    retries: int = 3
    max_megabytes: float = 32.0
    max_megapixels: float = 64.0
    placeholder_ids: int = 5
    allow_private: bool = False
    retry_all: bool = False

    @property
    def max_bytes(self) -> int:
        return round(self.max_megabytes * 1e6)

    @property
    def max_pixels(self) -> int:
        return round(self.max_megapixels * 1e6)
