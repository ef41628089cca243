"""SGD with a decaying rate, then cyclic annealing from the best weights; milder input at the end."""

from teamstack_train import HEAD, ModelSettings, Recipe, Stage, cyclic_annealing, run, views
from teamstack_train.augment import blur, contrast, d4, distort, scale, shift, sometimes
from teamstack_train.optimisers import sgd
from teamstack_train.schedules import constant, decay


def recipe(settings: ModelSettings) -> Recipe:
    # Neither changes colours or scale, so the last stages see what the test set will show.
    mild = [d4(), shift(0.05)]
    strong = [*mild, scale(0.15), distort(0.03), contrast(0.15), sometimes(blur(), 0.25)]
    return Recipe(
        stages=[
            Stage("head", 3, constant(settings.rate), strong, train=HEAD),
            Stage("decay", 15, decay(settings.rate, factor=0.1, every=15), strong),
            *cyclic_annealing(settings.rate / 5, cycles=(4, 3, 3, 3), augment=mild),
        ],
        optimiser=sgd(),
        views=views.d4(),
    )


if __name__ == "__main__":
    run(recipe)
