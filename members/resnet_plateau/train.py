"""Adam after one epoch on the head; the rate drops on a plateau, and the best epoch is kept."""

from teamstack_train import HEAD, ModelSettings, Recipe, Stage, run, views
from teamstack_train.augment import blur, contrast, d4, distort, scale, sometimes
from teamstack_train.optimisers import adam
from teamstack_train.schedules import constant, plateau


def recipe(settings: ModelSettings) -> Recipe:
    steps = [d4(), scale(0.15), distort(0.03), contrast(0.15), sometimes(blur(), 0.25)]
    return Recipe(
        stages=[
            Stage("head", 1, constant(10 * settings.rate), steps, train=HEAD),
            Stage("whole", 24, plateau(settings.rate, patience=3, factor=0.2), steps),
        ],
        optimiser=adam(),
        views=views.d4(),
        snapshots=1,
    )


if __name__ == "__main__":
    run(recipe)
