"""A spatial transformer that learns where to look, in front of a fine-tuned backbone."""

from pydantic import Field

from teamstack_train import HEAD, ModelSettings, Recipe, Stage, augment, classifier, losses, run, views
from teamstack_train.extras.spatial import with_spatial_transformer
from teamstack_train.optimisers import adam
from teamstack_train.schedules import cosine


class Settings(ModelSettings):
    # How far the window may zoom, turn and move from the whole image.
    limit: float = Field(0.5, ge=0, lt=1)


def recipe(settings: Settings) -> Recipe:
    # Shifts and turns give the transformer something to undo.
    steps = [augment.mirror(), augment.scale(0.25), augment.shift(0.12), augment.rotate(15), augment.brightness()]
    return Recipe(
        network=with_spatial_transformer(classifier(dropout=0.3), settings.limit),
        stages=[
            Stage("head", 1, cosine(10 * settings.rate), steps, train=HEAD),
            Stage("whole", 12, cosine(settings.rate), steps),
        ],
        optimiser=adam(weight_decay=0.01),
        loss=losses.cross_entropy(balanced=True),
        views=views.mirror(),
    )


if __name__ == "__main__":
    run(recipe, Settings)
