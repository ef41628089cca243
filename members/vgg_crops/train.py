"""SGD at rate * 0.33 ** (epoch / 30) with nothing frozen; centre and corner crops at test time."""

from teamstack_train import ModelSettings, Recipe, Stage, run, views
from teamstack_train.augment import d4, random_crop, scale
from teamstack_train.optimisers import sgd
from teamstack_train.schedules import decay


def recipe(settings: ModelSettings) -> Recipe:
    steps = [random_crop(0.875), scale(0.1), d4()]
    return Recipe(
        stages=[Stage("decay", 50, decay(settings.rate, factor=0.33, every=30), steps)],
        optimiser=sgd(weight_decay=5e-4),
        views=views.compose(views.five_crops(0.875), views.d4()),
        # VGG has no batch norm to absorb the new head's first gradients.
        clip_norm=5,
    )


if __name__ == "__main__":
    run(recipe)
