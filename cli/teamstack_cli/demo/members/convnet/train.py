"""A small convolutional network on the colour image."""

from torch import nn

from teamstack_train import Blueprint, ModelSettings, Recipe, Stage, augment, run, schedules, views


def network(plan: Blueprint) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 48)):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(48, plan.n_classes))


def recipe(settings: ModelSettings) -> Recipe:
    stage = Stage("whole", 1, schedules.cosine(settings.rate), [augment.d4()])
    return Recipe([stage], network=network, views=views.d4())


if __name__ == "__main__":
    run(recipe)
