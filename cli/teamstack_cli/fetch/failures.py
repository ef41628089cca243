"""The ways in which an id ends up without an image."""

from enum import StrEnum

from teamstack_cli.fetch.ledger import Entry


class Reason(StrEnum):
    UNSAFE_ID = "unsafe-id"
    BAD_URL = "bad-url"
    PRIVATE = "private-address"
    UNREACHABLE = "unreachable"
    GONE = "gone"
    TOO_MANY_BYTES = "too-many-bytes"
    TOO_MANY_PIXELS = "too-many-pixels"
    NOT_AN_IMAGE = "not-an-image"
    TRUNCATED = "truncated"
    TINY = "tiny"
    PLACEHOLDER = "placeholder"


# Asking again would most likely bring the same answer, so a resumed run does not.
FINAL = {Reason.GONE, Reason.NOT_AN_IMAGE, Reason.TRUNCATED, Reason.TINY, Reason.PLACEHOLDER}


class FetchError(Exception):
    """One URL gave no usable image. With `passing`, another try may."""

    def __init__(self, reason: Reason, detail: str, *, passing: bool = False) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.passing = passing
        self.entry: Entry | None = None  # where a file came, and was set aside

    @property
    def is_final(self) -> bool:
        return self.reason in FINAL
