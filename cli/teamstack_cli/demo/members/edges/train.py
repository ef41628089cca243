"""Looks at the grey image through wide filters, and sees no colour."""

import torch
from torch import nn

from teamstack_train import Blueprint, ModelSettings, Recipe, Stage, augment, run, schedules, views


class Edges(nn.Module):
    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(1, 16, 5, stride=2), nn.BatchNorm2d(16), nn.GELU())
        self.coarse = nn.Sequential(nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.GELU())
        self.head = nn.Linear(65, plan.n_classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        grey = images.mean(1, keepdim=True)
        light = grey.mean((2, 3), keepdim=True)
        found = self.coarse(self.fine(10 * (grey - light))).flatten(2)
        return self.head(torch.cat([found.mean(2), found.amax(2), 20 * (light.flatten(1) - 0.4)], 1))


def recipe(settings: ModelSettings) -> Recipe:
    stage = Stage("whole", 1, schedules.cosine(settings.rate), [augment.d4()])
    return Recipe([stage], network=Edges, views=views.d4())


if __name__ == "__main__":
    run(recipe)
