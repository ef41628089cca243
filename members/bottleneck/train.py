"""Bottleneck stacking: frozen networks' features for each image and its mirror, PCA to a third, and an MLP."""

from typing import Literal

from pydantic import Field, PositiveInt

from teamstack_train import losses, views
from teamstack_train.extras.bottleneck import Bottleneck, BottleneckSettings, run_bottleneck
from teamstack_train.extras.mlp import Head, mlp
from teamstack_train.extras.ridge import Ridge
from teamstack_train.optimisers import adam
from teamstack_train.schedules import cosine


class Settings(BottleneckSettings):
    # False halves the time that extraction takes.
    mirror: bool = True
    # Unless these two are given, they are what suits the head.
    share: float | None = Field(None, gt=0, le=1)
    whiten: float | None = Field(None, ge=0, le=1)
    # Ridge and kernel ridge are quick, and need no tuning. They ignore the next two, and `epochs` and `rate`.
    head: Literal["mlp", "ridge", "kernel"] = "mlp"
    hidden: list[PositiveInt] = Field([1024])
    dropout: float = Field(0.5, ge=0, lt=1)
    # For multiclass tasks whose test set has as many images of each class.
    balanced: bool = False


def recipe(settings: Settings) -> Bottleneck:
    loss = losses.cross_entropy(balanced=True) if settings.balanced else losses.for_task()
    trained = Head(
        epochs=15,
        schedule=cosine(settings.rate),
        network=mlp(settings.hidden, settings.dropout),
        optimiser=adam(weight_decay=0.01),
        loss=loss,
    )
    head, share, whiten = {
        "mlp": (trained, 1 / 3, 0.5),
        "ridge": (Ridge(loss), 1 / 3, 0),
        "kernel": (Ridge(loss, kernel=True), 1, 0),
    }[settings.head]
    return Bottleneck(
        views=views.mirror() if settings.mirror else views.whole(),
        share=settings.share or share,
        whiten=whiten if settings.whiten is None else settings.whiten,
        head=head,
    )


if __name__ == "__main__":
    run_bottleneck(recipe, Settings)
