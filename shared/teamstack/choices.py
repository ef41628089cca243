"""The team's choices in `stacking.yaml`."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import Field

from teamstack.settings import OneOrMore, Settings, parse_settings, read_yaml

CHOICES_FILE = "stacking.yaml"


class Choices(Settings):
    """A model is named as `member/model`, by its member alone, or by a pattern such as `member/resnet*`."""

    leave_out: OneOrMore[str] = Field(default_factory=list)
    accept: OneOrMore[str] = Field(default_factory=list)
    second_level: list[Any] = Field(default_factory=list)

    def leaves_out(self, model: str) -> bool:
        return any(names(pattern, model) for pattern in self.leave_out)

    def accepts(self, model: str) -> bool:
        return any(names(pattern, model) for pattern in self.accept)


def names(pattern: str, model: str) -> bool:
    return pattern in (model, model.partition("/")[0]) or fnmatchcase(model, pattern)


def read_choices(path: Path) -> Choices:
    return parse_settings(Choices, read_yaml(path) if path.exists() else {}, path)
