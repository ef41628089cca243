"""The starter's five folds with their predictions on Planet chips, beside the same recipe in an expert's own loop.

Both sides start from the files, and have the same precision. The scores are out of fold, at a threshold of 0.2.
"""

import runpy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import fbeta_score, log_loss

from benchmarks.baselines.folds_loop import FoldsLoop
from benchmarks.options import Options, Row
from benchmarks.real_data import planet_labels
from benchmarks.timer import Timer, in_own_process
from teamstack.settings import read_yaml
from teamstack_train.devices.runtime import choose_runtime
from teamstack_train.examples import Examples
from teamstack_train.images.cache import cached_images
from teamstack_train.member.process import tune_process
from teamstack_train.trainer import Trainer

STARTER = Path(__file__).parents[2] / "members/starter"
FOLDS = 5
# The size, and changes to the starter's model file or None for the expert's loop.
CASES: dict[str, tuple[int, dict | None]] = {
    "64 px, own loop": (64, None),
    "64 px, starter": (64, {}),
    "128 px, own loop": (128, None),
    "128 px, starter": (128, {}),
    "128 px, starter with start_size": (128, {"start_size": 0.5}),
}


def run(options: Options) -> Iterator[Row]:
    for seed in options.seeds(3, quick=1, first=101):
        for name, case in options.cases(CASES, quick=list(CASES)[:2]).items():
            work = options.work / f"{name} {seed}"
            yield {"seed": seed, "case": name} | in_own_process(measure, replace(options, work=work), *case, seed)


def measure(options: Options, size: int, changes: dict | None, seed: int) -> Row:
    names, targets, _ = planet_labels(options, "planet_sample/train.csv")
    folder, folds = options.data_path("planet_sample/jpg"), np.random.default_rng(seed).permutation(len(names)) % FOLDS
    paths = [folder / f"{name}.jpg" for name in names]
    test_paths = sorted(set(folder.iterdir()) - set(paths))
    script, given = runpy.run_path(str(STARTER / "train.py")), read_yaml(min((STARTER / "models").iterdir()))
    small = {"size": size} | ({"epochs": 1} if options.quick else {})
    settings, runtime = script["Settings"](**given | small | {"seed": seed} | (changes or {})), choose_runtime()
    oof = np.empty(targets.shape, np.float32)
    with Timer() as timer:
        if changes is None:
            loop = FoldsLoop(settings.backbone, settings.size, settings.epochs, runtime.device, runtime.dtype)
            pixels, test_pixels = loop.read(paths), loop.read(test_paths)
            for fold in range(FOLDS):
                network = loop.train(pixels[folds != fold], targets[folds != fold], FOLDS * seed + fold)
                oof[folds == fold] = loop.predict(network, pixels[folds == fold])
                loop.predict(network, test_pixels)
        else:
            tune_process()
            images, test = (cached_images(each, settings.size, options.work) for each in (paths, test_paths))
            examples = Examples.of(images, targets, "multilabel")
            for fold in range(FOLDS):
                seen = examples.subset(np.flatnonzero(folds != fold))
                predictor = Trainer(script["recipe"](settings), settings, seen, seed=fold).fit().predictor
                oof[folds == fold] = predictor.predict(images, np.flatnonzero(folds == fold))
                predictor.predict(test)
    f2, loss = fbeta_score(targets, oof > 0.2, beta=2, average="samples"), log_loss(targets.ravel(), oof.ravel())
    return {"seconds": timer.seconds, "cpu_seconds": timer.cpu_seconds, "f2": float(f2), "log_loss": float(loss)}
