"""About how many seconds a model takes, from its start to its saved predictions."""

import math
from dataclasses import dataclass

from teamstack.competition import Competition
from teamstack_cli.baseline.ladder import Rung
from teamstack_cli.baseline.machine import Speeds

# The work that is not a network's, as multiples of what starting a member takes. Both run on the CPU.
_SAVING_A_FOLD, _FITTING_A_ROW, _READING_A_CELL = 0.1, 4e-5, 1e-7
# A row's 15 epochs in the MLP, as a multiple of predicting an image whose `cost` is 1.
_MLP_ROW = 0.02
# A kernel head's work for each row and pair of landmarks, again as a multiple of starting a member.
_KERNEL_WORK, _MOST_LANDMARKS, _METADATA_GAINS = 2.5e-11, 2048, 5
TTA_VIEWS = 8


@dataclass(frozen=True)
class Workload:
    """Rows: those with labels, those that each fold trains on, and those that each fold predicts."""

    labelled: int
    trained: int
    predicted: int
    unlabelled: int
    classes: int
    folds: int
    metadata_features: int = 0

    @classmethod
    def of(cls, competition: Competition, by_folds: bool) -> "Workload":
        labelled, folds = len(competition.train), competition.n_folds if by_folds else 1
        others = len(competition.test_ids) + (len(competition.holdout) if competition.holdout else 0)
        held_out = labelled // folds if by_folds else 0
        features = len(competition.metadata_encoding.names) if competition.config.metadata else 0
        return cls(labelled, labelled - held_out, others + held_out, others, len(competition.classes), folds, features)


@dataclass(frozen=True)
class CostModel:
    speeds: Speeds
    work: Workload
    devices: int = 1

    def extracting(self, rung: Rung) -> float:
        return self._images * (self.speeds.decoding + self.speeds.predicting * rung.cost)

    def head(self, kind: str, n_networks: int = 1) -> float:
        """A model on features that are already extracted. `kind` is the bottleneck member's `head`."""
        work, speeds = self.work, self.speeds
        rows = work.folds * work.trained * n_networks
        seconds = self._any_model + rows * speeds.starting * _FITTING_A_ROW
        if kind == "mlp":
            seconds += rows * speeds.images_per_row**0.5 * speeds.predicting * _MLP_ROW
        elif kind == "kernel":
            landmarks, fits = min(work.trained, _MOST_LANDMARKS), _METADATA_GAINS if work.metadata_features else 1
            seconds += work.folds * fits * landmarks**2 * (landmarks + work.trained) * speeds.starting * _KERNEL_WORK
        return seconds

    def tuning(self, rung: Rung, epochs: float, views: int) -> float:
        work, speeds = self.work, self.speeds
        # After each epoch the held-out rows are predicted too, for the curves.
        predicted = epochs * (work.labelled - work.trained) + views * work.predicted
        training = epochs * work.trained * speeds.training * rung.training_cost
        fold = (training + predicted * speeds.predicting * rung.cost) * speeds.images_per_row
        return self._any_model + self._images * speeds.decoding + math.ceil(work.folds / self.devices) * fold

    def boosting_round(self) -> float:
        """One round of every fold, with the cross-validation that chooses their number."""
        work = self.work
        cells = min(5 * work.trained, 2 * work.trained + 10_000) * (10 + work.metadata_features)
        return work.folds * work.classes * (1e-3 + cells * 5e-9)

    def stacking(self) -> float:
        return self.speeds.starting * (1 + self._cells * _READING_A_CELL + self.work.labelled * _FITTING_A_ROW / 2)

    @property
    def _any_model(self) -> float:
        return self.speeds.starting * (1 + self.work.folds * _SAVING_A_FOLD + self._cells * _READING_A_CELL)

    @property
    def _cells(self) -> int:
        return self.work.folds * self.work.predicted * self.work.classes

    @property
    def _images(self) -> int:
        return (self.work.labelled + self.work.unlabelled) * self.speeds.images_per_row
