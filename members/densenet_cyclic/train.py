"""Adam with a cyclic rate and nothing frozen; random crops at test time."""

from teamstack_train import ModelSettings, Recipe, Stage, run, views
from teamstack_train.augment import channel_add, contrast, d4, random_crop, scale
from teamstack_train.optimisers import adam
from teamstack_train.schedules import cyclic


def recipe(settings: ModelSettings) -> Recipe:
    crop = [random_crop(0.875), scale(0.1)]
    steps = [*crop, d4(), channel_add(0.04), contrast(0.15)]
    return Recipe(
        stages=[Stage("cycles", 30, cyclic(settings.rate, settings.rate / 1000, period=10), steps)],
        optimiser=adam(),
        views=views.compose(views.random(crop, n=3), views.d4()),
    )


if __name__ == "__main__":
    run(recipe)
