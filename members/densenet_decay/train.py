"""SGD with a decaying rate and the widest set of augmentations; layers released from the end."""

from teamstack_train import HEAD, ModelSettings, Recipe, Stage, augment, run, views
from teamstack_train.optimisers import sgd
from teamstack_train.schedules import constant, decay


def recipe(settings: ModelSettings) -> Recipe:
    mild = [augment.d4(), augment.shift(0.05)]
    strong = [
        *mild,
        augment.scale(0.15),
        augment.distort(0.03),
        augment.shear(10),
        augment.contrast(0.15),
        augment.channel_multiply(0.05),
        augment.sometimes(augment.blur(), 0.25),
    ]
    rate = settings.rate
    return Recipe(
        stages=[
            Stage("head", 3, constant(rate), strong, train=HEAD),
            Stage("last half", 2, constant(rate), strong, train=0.5),
            Stage("whole", 20, decay(rate, factor=0.1, every=20), strong),
            Stage("settle", 5, decay(rate / 10, factor=0.1, every=5), mild),
        ],
        optimiser=sgd(),
        views=views.d4(),
    )


if __name__ == "__main__":
    run(recipe)
