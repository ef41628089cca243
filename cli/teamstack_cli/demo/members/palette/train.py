"""Judges each pixel by its colour alone, and sees no shapes."""

import torch
from torch import nn

from teamstack_train import Blueprint, ModelSettings, Recipe, Stage, run, schedules


class Palette(nn.Module):
    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        self.colours = nn.Sequential(nn.BatchNorm2d(6), nn.Conv2d(6, 16, 1), nn.ReLU())
        self.head = nn.Sequential(nn.BatchNorm1d(32), nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, plan.n_classes))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        unusual = images - images.mean((2, 3), keepdim=True)
        found = self.colours(torch.cat([images, unusual], 1)).flatten(2)
        return self.head(torch.cat([found.mean(2), found.amax(2)], 1))


def recipe(settings: ModelSettings) -> Recipe:
    return Recipe([Stage("whole", 1, schedules.cosine(settings.rate))], network=Palette)


if __name__ == "__main__":
    run(recipe)
