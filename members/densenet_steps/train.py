"""Adam with a step down every 20 epochs, on crops of random size; crops and scales at test time."""

from teamstack_train import ModelSettings, Recipe, Stage, run, views
from teamstack_train.augment import d4, random_sized_crop
from teamstack_train.optimisers import adam
from teamstack_train.schedules import step_down


def recipe(settings: ModelSettings) -> Recipe:
    # A smaller crop would too often cut away what a tag names.
    steps = [random_sized_crop(smallest_area=0.55), d4()]
    return Recipe(
        stages=[Stage("steps", 60, step_down(settings.rate, factor=0.1, every=20), steps)],
        optimiser=adam(),
        views=views.compose(views.five_crops(0.875) + views.scales(1.0, 0.8), views.d4()),
    )


if __name__ == "__main__":
    run(recipe)
