"""The models that `baseline` chooses from. Each list runs from the cheapest to the best, whatever the data."""

from dataclasses import dataclass

_FIXED_PIXELS = 64**2


@dataclass(frozen=True)
class Architecture:
    """`cost` is the time of an image at 224 pixels, as a multiple of ConvNeXt-T's on a CPU."""

    name: str
    backbone: str
    cost: float
    layers: tuple[str, ...] = ()
    """Pooled beside the last one when the network is frozen: one from each stage, or from each quarter."""
    rate: float = 0.0
    """For fine-tuning. Larger networks want lower ones."""
    pretrained: bool = True


@dataclass(frozen=True)
class Rung:
    network: Architecture
    size: int

    @property
    def name(self) -> str:
        return f"{self.network.name}_{self.size}"

    @property
    def cost(self) -> float:
        return self.network.cost * (self.size / 224) ** 2

    @property
    def training_cost(self) -> float:
        """A training step shrinks less than its images do, since the weights' gradients and updates keep their size."""
        return self.network.cost * (self.size**2 + _FIXED_PIXELS) / (224**2 + _FIXED_PIXELS)


_STAGES, _QUARTERS = ("stages.0", "stages.1", "stages.2", "stages.3.blocks.0"), ("blocks.2", "blocks.5", "blocks.8")
ATTO = Architecture("atto", "convnext_atto.d2_in1k", 0.2, _STAGES, 5e-4)
# Tuning on ImageNet-1k makes a network forget what told its 22,000 classes apart, so these weights stop before that.
TINY = Architecture("tiny", "convnext_tiny.fb_in22k", 1.0, _STAGES, 2e-4)
BASE = Architecture("base", "convnext_base.fb_in22k_ft_in1k", 3.2, (*_STAGES, "stages.2.blocks.13"), 1e-4)
DINO_SMALL = Architecture("dino_small", "vit_small_patch14_dinov2.lvd142m", 1.2, _QUARTERS)
DINO_BASE = Architecture("dino_base", "vit_base_patch14_dinov2.lvd142m", 4.2, _QUARTERS)
UNTRAINED = Architecture("scratch", "small:32-64-128-256", 0.3, rate=3e-3, pretrained=False)


def _rungs(network: Architecture, *sizes: int) -> list[Rung]:
    return [Rung(network, size) for size in sizes]


# Two families, because features that were learnt with labels and without them err differently.
CONVNEXTS = [*_rungs(ATTO, 64, 96, 128), *_rungs(TINY, 96, 128, 160, 192, 224), *_rungs(BASE, 192, 224)]
TRANSFORMERS = [*_rungs(DINO_SMALL, 112, 140, 168, 196, 224), *_rungs(DINO_BASE, 168, 224)]
TUNED = [*_rungs(ATTO, 64, 96, 128, 160, 224), *_rungs(TINY, 224), *_rungs(BASE, 224)]
# Only for a machine that can get no pretrained weights at all.
FROM_SCRATCH = _rungs(UNTRAINED, 32, 64, 96, 128)
