"""The other models that a file is compared with."""

from functools import cached_property

import numpy as np

from teamstack.audit.findings import listed
from teamstack.audit.sampled import SampledFile, SampledModel
from teamstack.audit.statistics import Array, correlation, median, summed

# The correlation with the labels below which a model says too little to judge others, or to be judged for its scale.
LEAST_SKILL = 0.15


class Witnesses:
    """The files of one split whose word counts: of skilled models, sound so far, and no copies."""

    def __init__(self, team: list[SampledModel], kind: str) -> None:
        self.members = {
            file: model
            for model in team
            if (file := model.sound(kind))
            and model.skill >= LEAST_SKILL
            and not model.is_copy
            and file.size >= len(file.present) / 2
        }

    def others(self, file: SampledFile) -> list[SampledFile]:
        return [member for member in self.members if member is not file]

    def consensus(self, *without: SampledFile) -> Array:
        """The mean of the other members, of which there must be one."""
        absent = [file for file in without if file in self.members]
        mean: Array = self._total - (summed(file.values() for file in absent) if absent else 0)
        mean *= 1 / (len(self.members) - len(absent))
        return np.clip(mean, 0, 1, out=mean)

    @cached_property
    def _total(self) -> Array:
        return summed(member.values() for member in self.members)


class Majority:
    """What row order is judged by: the labels, or in `test` the largest camp of witnesses that agree with each other.

    `judged` holds every file of the split that is sound so far.
    """

    def __init__(self, team: list[SampledModel], kind: str) -> None:
        self.judged = {file: model for model in team if (file := model.sound(kind))}
        self._is_labelled = kind != "test"
        self._trusted = Witnesses(team, kind)
        members = list(self._trusted.members)
        self._camp = [m for m in members if m.skill] if self._is_labelled else self._largest_camp()

    def _largest_camp(self) -> list[SampledFile]:
        members = list(self._trusted.members)
        skills = np.array([model.skill for model in self._trusted.members.values()])

        def agreeing_with(number: int) -> Array:
            sketch = members[number].sketch()
            correlations = np.array([correlation(sketch, member.sketch()) for member in members])
            # Models that share nothing but the truth still correlate by the product of their skills.
            agrees: Array = correlations >= 0.5 * skills[number] * skills
            return agrees

        # Each model that no camp so far holds founds one, the most skilled first. As a rule, the first holds them all.
        camps, is_placed = [np.zeros(len(members), bool)], np.zeros(len(members), bool)
        for number in np.argsort(-skills, kind="stable"):
            if not is_placed[number]:
                camps.append(agreeing_with(number))
                is_placed |= camps[-1]
        largest = max(camps, key=lambda camp: (camp.sum(), camp.tolist()))
        return [file for file, is_in in zip(members, largest, strict=True) if is_in]

    @cached_property
    def _total(self) -> Array:
        return summed(member.sketch() for member in self._camp)

    def witnesses(self, file: SampledFile) -> list[SampledFile]:
        agreeing = [member for member in self._camp if member is not file]
        return agreeing or ([] if self._is_labelled else self._trusted.others(file)[:1])

    def consensus(self, file: SampledFile) -> Array | None:
        witnesses = self.witnesses(file)
        if len(witnesses) < 2:
            return witnesses[0].sketch() if witnesses else None
        return self._total - file.sketch() if file in self._camp else self._total

    def reference(self, file: SampledFile) -> Array | None:
        return file.sample.truth_sketch if self._is_labelled else self.consensus(file)

    def agreement(self, file: SampledFile) -> float | None:
        consensus = self.consensus(file)
        return None if consensus is None else correlation(file.sketch(), consensus)

    def skill_of(self, witnesses: list[SampledFile]) -> float:
        return median(self._trusted.members[file].skill for file in witnesses)

    def name(self, file: SampledFile) -> str:
        if self._is_labelled:
            return "the labels"
        return listed([witness.model_name for witness in self.witnesses(file)], 3)
