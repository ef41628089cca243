"""A dropout head on frozen features, then the whole network: cyclic rate, balanced loss, hard augmentation."""

from pydantic import Field

from teamstack_train import HEAD, ModelSettings, Recipe, Stage, augment, classifier, losses, run, views
from teamstack_train.optimisers import adam
from teamstack_train.schedules import cyclic


class Settings(ModelSettings):
    dropout: float = Field(0.3, ge=0, lt=1)
    head_rate: float = Field(1e-2, gt=0)
    fancy_pca: float = Field(0.3, ge=0)


def recipe(settings: Settings) -> Recipe:
    warps = [augment.scale(0.2), augment.shift(0.08), augment.rotate(20), augment.shear(10)]
    colours = [augment.noise(0.03), augment.channel_add(0.04), augment.fancy_pca(settings.fancy_pca)]
    hard = [augment.mirror(), augment.sometimes(augment.five_crops(0.8)), *warps, *colours]
    head_rate, rate = settings.head_rate, settings.rate
    return Recipe(
        network=classifier(dropout=settings.dropout),
        stages=[
            Stage("head", 1, cyclic(head_rate, head_rate / 50, period=1), hard, train=HEAD),
            # Whole cycles, so that training ends at the lowest rate.
            Stage("whole", 12, cyclic(rate, rate / 50, period=4, fade=0.5), hard),
        ],
        optimiser=adam(weight_decay=0.01),
        loss=losses.cross_entropy(balanced=True),
        views=views.compose(views.whole() + views.random(warps, 2, amplitude=0.4), views.mirror()),
    )


if __name__ == "__main__":
    run(recipe, Settings)
