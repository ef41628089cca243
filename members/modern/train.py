"""A modern backbone with soft F2, dehazing, mixup, hard examples, an EMA and pseudo-labels."""

from pydantic import Field

from teamstack_train import HEAD, ModelSettings, Recipe, Stage, augment, losses, run, views
from teamstack_train.dehaze import dehaze
from teamstack_train.optimisers import adam
from teamstack_train.pseudo_labels import pseudo_labels
from teamstack_train.sampling import hard_examples
from teamstack_train.schedules import cosine, decay


class Settings(ModelSettings):
    # Partial by default: haze is one of the tags, and has to stay visible.
    dehaze: float = Field(0.5, ge=0, le=1)
    soft_f2: float = Field(0.1, ge=0)
    teachers: tuple[str, ...] = ()


def recipe(settings: Settings) -> Recipe:
    mild = [augment.d4(), augment.shift(0.05)]
    strong = [*mild, augment.scale(0.15), augment.distort(0.03), augment.contrast(0.1)]
    rate = settings.rate
    return Recipe(
        stages=[
            Stage("head", 1, cosine(10 * rate), mild, train=HEAD),
            Stage("mixup", 11, cosine(rate), strong, mix=augment.mixup(0.2)),
            Stage("hard", 3, decay(rate / 5, 0.1, every=3), mild, sampler=hard_examples()),
        ],
        optimiser=adam(weight_decay=0.05),
        # Soft F2 alone drives every output to 0 or 1, and the stack needs probabilities.
        loss=losses.weighted_sum((1, losses.cross_entropy()), (settings.soft_f2, losses.soft_fbeta(2))),
        preprocess=dehaze(settings.dehaze) if settings.dehaze else None,
        ema=0.1,
        clip_norm=1,
        more_examples=pseudo_labels(settings.teachers),
        views=views.d4(),
    )


if __name__ == "__main__":
    run(recipe, Settings)
