"""A general network, and for each cluster of classes that it confuses a copy tuned on that cluster alone."""

from teamstack_train import HEAD, Recipe, Stage, augment, classifier, losses, views
from teamstack_train.extras.specialists import Specialists, SpecialistSettings, run_specialists
from teamstack_train.optimisers import adam
from teamstack_train.schedules import cosine


def recipe(settings: SpecialistSettings) -> Specialists:
    steps = [augment.mirror(), augment.random_sized_crop(0.5), augment.rotate(10), augment.contrast(0.15)]
    rate, balanced = settings.rate, losses.cross_entropy(balanced=True)
    return Specialists(
        general=Recipe(
            network=classifier(dropout=0.3),
            stages=[Stage("head", 1, cosine(10 * rate), steps, train=HEAD), Stage("whole", 9, cosine(rate), steps)],
            optimiser=adam(weight_decay=0.01),
            loss=balanced,
            views=views.mirror(),
        ),
        specialist=Recipe(
            stages=[Stage("cluster", 8, cosine(rate / 3), steps)],
            optimiser=adam(weight_decay=0.01),
            loss=balanced,
        ),
    )


if __name__ == "__main__":
    run_specialists(recipe)
