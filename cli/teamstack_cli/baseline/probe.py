"""Times this machine on this competition's images, and prints the fields of `Speeds` as JSON.

It is a process of its own, so that it starts as a member does, and leaves nothing behind in the GPU's memory.
"""

import json
import time
from collections.abc import Callable

import torch

from teamstack import Competition, load
from teamstack.errors import reported
from teamstack.images.layout import BandFiles, evenly_spaced
from teamstack_cli.baseline.ladder import ATTO, TINY, Architecture, Rung
from teamstack_train.devices.runtime import Runtime, choose_runtime
from teamstack_train.images import UnreadableImage
from teamstack_train.images.prefetch import prefetch
from teamstack_train.member.process import tune_process
from teamstack_train.networks.backbones import load_backbone
from teamstack_train.networks.classifier import Extractor
from teamstack_train.settings import ModelSettings
from teamstack_train.sources import ImageSources

_SIZE, _DECODED_IMAGES, _SECONDS_TO_TIME = 128, 32, 0.7


def measure(competition: Competition) -> dict[str, float]:
    sources, runtime = ImageSources.of(competition, ModelSettings()), choose_runtime()
    images = {split: list(filter(any, sources.reader.images_of(rows))) for split, rows in sources.files.items()}

    def decode(files: BandFiles) -> None:
        try:
            sources.reader.decode(files)
        except UnreadableImage:  # Training reports these.
            return

    networks = [_network(each, runtime) for each in (TINY, ATTO)]
    started, sample = time.monotonic(), evenly_spaced(images["train"], _DECODED_IMAGES)
    list(prefetch(decode, sample, _DECODED_IMAGES))
    decoding = (time.monotonic() - started) / max(1, len(sample))
    batch = torch.rand(16 if runtime.device.type == "cpu" else 64, 3, _SIZE, _SIZE, device=runtime.device)
    optimiser = torch.optim.AdamW(networks[1].parameters())

    def predict() -> None:
        with torch.no_grad(), runtime.autocast():
            networks[0](batch).sum().item()

    def train() -> None:
        with runtime.autocast():
            loss = networks[1](batch).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()

    return {
        "decoding": decoding,
        "predicting": _seconds_of(predict) / len(batch) / Rung(TINY, _SIZE).cost,
        "training": _seconds_of(train) / len(batch) / Rung(ATTO, _SIZE).training_cost,
        "images_per_row": sources.reader.n_images or 1,
        "seconds_measuring": time.monotonic() - started,
    }


def _network(network: Architecture, runtime: Runtime) -> Extractor:
    """Random weights take as long as trained ones, and need no download."""
    extractor = Extractor(load_backbone(network.backbone, pretrained=False), _SIZE)
    runtime.place(extractor)
    return extractor


def _seconds_of(step: Callable[[], None]) -> float:
    """The mean of the calls after a first one, which warms up."""
    step()
    started, calls = time.monotonic(), 0
    while (seconds := time.monotonic() - started) < _SECONDS_TO_TIME:
        step()
        calls += 1
    return seconds / calls


if __name__ == "__main__":
    tune_process()
    with reported():
        print(json.dumps(measure(load())))
