"""Chooses the next model for the time that is left. It reads no label and no score."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from teamstack_cli.baseline import ladder
from teamstack_cli.baseline.costs import TTA_VIEWS, CostModel
from teamstack_cli.baseline.ladder import Architecture, Rung

# The shares of the time left that each step may plan for. The rest is for later steps, and for a wrong estimate.
_FIRST_LOOK, _METADATA, _MAIN, _KERNEL, _SECOND_FAMILY, _LAST = 0.12, 0.15, 0.88, 0.25, 0.6, 0.92
# A larger network is tuned only if it gets enough epochs. The smallest is tried with the fewest.
_FEWEST_EPOCHS, _ENOUGH_EPOCHS, _MOST_EPOCHS, _MOST_EPOCHS_FROM_SCRATCH = 2, 6, 12, 60
_FEWEST_ROUNDS, _MOST_ROUNDS = 20, 1000
_MLP_STEPS_AN_EPOCH = 20
# With more rows a kernel is slow, and the MLP has enough of them to learn what it would.
_MOST_ROWS_FOR_A_KERNEL = 10_000


@dataclass(frozen=True)
class PlannedModel:
    """A model of the example `member`, which is expected to take `seconds`."""

    member: str
    name: str
    settings: dict[str, Any]
    seconds: float
    rung: Rung | None = None
    """The network that it brings in, if any."""
    is_main: bool = field(default=False, compare=False)


@dataclass
class BaselinePlanner:
    """`seconds_left()` and `is_available(network)` are asked anew for each model, as it is about to start."""

    costs: CostModel
    seconds_left: Callable[[], float]
    is_available: Callable[[Architecture], bool]
    trained: list[PlannedModel] = field(default_factory=list)
    failed: list[PlannedModel] = field(default_factory=list)

    def least_seconds(self) -> float:
        return self.costs.extracting(ladder.CONVNEXTS[0]) + self.costs.head("ridge")

    def models(self) -> Iterator[PlannedModel]:
        """Add each one to `trained` or `failed` before asking for the next."""
        return filter(None, self._steps())

    def _steps(self) -> Iterator[PlannedModel | None]:
        # A cheap model comes first, so that there is a submission even if the main one runs out of time.
        yield self._frozen(ladder.CONVNEXTS[:2], _FIRST_LOOK, is_quick=True)
        yield self._metadata()
        while model := self._frozen(ladder.CONVNEXTS, _MAIN):
            yield replace(model, is_main=True)
            if model in self.trained:
                break
        if not self._extracted():
            yield self._frozen(ladder.CONVNEXTS[:1], math.inf, is_quick=True)
        yield self._mlp()
        yield self._frozen(ladder.TRANSFORMERS, _SECOND_FAMILY)
        if not self._extracted():
            yield self._tuned(ladder.FROM_SCRATCH, _MOST_EPOCHS_FROM_SCRATCH)
        while model := (
            self._mlp()
            or self._tuned(ladder.TUNED, _MOST_EPOCHS)
            or self._frozen(ladder.CONVNEXTS, _LAST)
            or self._frozen(ladder.TRANSFORMERS, _LAST)
        ):
            yield model

    def _metadata(self) -> PlannedModel | None:
        costs = self.costs
        rounds = min(_MOST_ROUNDS, int(_METADATA * self.seconds_left() / costs.boosting_round()))
        if not costs.work.metadata_features or rounds < _FEWEST_ROUNDS:
            return None
        return PlannedModel("metadata", "trees", {"rounds": rounds}, rounds * costs.boosting_round())

    def _frozen(self, family: Sequence[Rung], share: float, is_quick: bool = False) -> PlannedModel | None:
        """A ridge head on the family's best affordable network, beside the best so far of the other family.

        Unless `is_quick`, it has a kernel. Where that is too slow, it leaves time for an MLP on the same features.
        """
        others = self._extracted(apart_from=family[0])
        has_time = self.costs.head("kernel") < _KERNEL * self.seconds_left()
        head = "kernel" if has_time and not is_quick and self.costs.work.trained <= _MOST_ROWS_FOR_A_KERNEL else "ridge"
        mlp = 0 if is_quick or head == "kernel" else self.costs.head("mlp", 1 + len(others))
        best = max((family.index(rung) for rung in self._extracted() if rung in family), default=-1)
        for rung in self._untried(family[best + 1 :], "bottleneck"):
            seconds = self.costs.extracting(rung) + self.costs.head(head, 1 + len(others))
            if (share == math.inf or seconds + mlp <= share * self.seconds_left()) and self.is_available(rung.network):
                return self._on_features([*others, rung], head, seconds, rung)
        return None

    def _mlp(self) -> PlannedModel | None:
        rungs = self._extracted()
        model = self._on_features(rungs, "mlp", self.costs.head("mlp", len(rungs)))
        is_new = rungs and model not in (*self.trained, *self.failed)
        return model if is_new and model.seconds <= self.seconds_left() else None

    def _on_features(self, rungs: list[Rung], head: str, seconds: float, new: Rung | None = None) -> PlannedModel:
        networks = [
            {"backbone": rung.network.backbone, "size": rung.size, "layers": list(rung.network.layers)}
            for rung in rungs
        ]
        settings = {"networks": networks, "head": head, "mirror": False} | self._metadata_setting
        if head == "mlp":
            settings["head_batch"] = min(max(self.costs.work.trained // _MLP_STEPS_AN_EPOCH, 16), 256)
        return PlannedModel("bottleneck", "_".join([*(rung.name for rung in rungs), head]), settings, seconds, new)

    def _tuned(self, family: Sequence[Rung], most_epochs: int) -> PlannedModel | None:
        costs = self.costs
        for rung in self._untried(family, "starter"):
            network, allowed = rung.network, _LAST * self.seconds_left()
            # Where the test set is large, its views would take the time that the epochs need.
            views = TTA_VIEWS if costs.tuning(rung, 0, TTA_VIEWS) - costs.tuning(rung, 0, 1) < allowed / 4 else 1
            fixed = costs.tuning(rung, 0, views)
            epochs = min(most_epochs, math.floor(2 * (allowed - fixed) / (costs.tuning(rung, 1, views) - fixed)) / 2)
            enough = _FEWEST_EPOCHS if rung == family[0] else _ENOUGH_EPOCHS
            if epochs >= enough and self.is_available(network):
                settings = {"backbone": network.backbone, "pretrained": network.pretrained, "size": rung.size}
                settings |= {"epochs": epochs, "rate": network.rate, "tta": views > 1} | self._metadata_setting
                return PlannedModel("starter", rung.name, settings, costs.tuning(rung, epochs, views), rung)
        return None

    def _untried(self, family: Sequence[Rung], member: str) -> list[Rung]:
        """From the best down, apart from networks that have failed in this member."""
        failed = {model.rung.network for model in self.failed if model.member == member and model.rung}
        trained = {model.rung for model in self.trained if model.member == member}
        return [rung for rung in reversed(family) if rung not in trained and rung.network not in failed]

    def _extracted(self, apart_from: Rung | None = None) -> list[Rung]:
        """The best frozen network of each family so far, which is its latest."""
        rungs = [model.rung for model in self.trained if model.member == "bottleneck"]
        families = [family for family in (ladder.CONVNEXTS, ladder.TRANSFORMERS) if apart_from not in family]
        return [found[-1] for family in families if (found := [rung for rung in rungs if rung and rung in family])]

    @property
    def _metadata_setting(self) -> dict[str, Any]:
        return {"use_metadata": True} if self.costs.work.metadata_features else {}
