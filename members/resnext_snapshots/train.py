"""SGD that drops its rate on a plateau; the three best checkpoints predict together."""

from teamstack_train import HEAD, ModelSettings, Recipe, Stage, run, views
from teamstack_train.augment import blur, contrast, d4, distort, scale, sometimes
from teamstack_train.optimisers import sgd
from teamstack_train.schedules import constant, plateau


class Settings(ModelSettings):
    # Predict with the mean of the checkpoints' weights: a third of the work.
    average_weights: bool = False


def recipe(settings: Settings) -> Recipe:
    steps = [d4(), scale(0.15), distort(0.03), contrast(0.15), sometimes(blur(), 0.25)]
    return Recipe(
        stages=[
            Stage("head", 2, constant(settings.rate), steps, train=HEAD),
            Stage("whole", 48, plateau(settings.rate, patience=10), steps),
        ],
        optimiser=sgd(),
        views=views.d4(),
        snapshots=3,
        average_weights=settings.average_weights,
    )


if __name__ == "__main__":
    run(recipe, Settings)
