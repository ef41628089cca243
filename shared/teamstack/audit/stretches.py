"""Find the folds or runs of rows in which a file stops following its reference."""

from collections.abc import Iterator

import numpy as np

from teamstack.audit.evidence import Sheet, listed
from teamstack.audit.statistics import TINY, Array, row_products

_MOST_BLOCKS = 16
_FEWEST_ROWS = 40


def unrelated_stretches(sheet: Sheet, reference: Array) -> Iterator[tuple[str, Array, bool]]:
    """Suspects only, each with a name, a mask over the sampled rows, and whether it is made of folds."""
    sample = sheet.sample
    pairs = (sheet.sketch, reference), (sheet.sketch, sheet.sketch), (reference, reference)
    terms = [row_products(a, b) * sheet.present for a, b in pairs]

    def unrelated(blocks: Array) -> Array:
        shared, ours, theirs = (np.bincount(blocks, term) for term in terms)
        fit = shared / np.sqrt(ours * theirs + TINY)
        sizes = np.bincount(blocks, sheet.present)
        # Where the other models lacked the images, the reference is flat.
        is_judged = (sizes >= _FEWEST_ROWS / 2) & (theirs / theirs.sum().clip(TINY) >= 0.3 * sizes / sheet.size)
        if is_judged.sum() < 2:
            return np.zeros(len(blocks), bool)
        usual = np.quantile(fit[is_judged], 0.9)
        mask: Array = (is_judged & (fit < 0.35 * usual) & (usual >= 0.2))[blocks] & sheet.present
        return mask

    if sample.folds is not None:
        folds = sample.folds[sample.rows]
        if (where := unrelated(folds)).any():
            yield "fold " + listed([str(fold) for fold in np.unique(folds[where])]), where, True
    count = int(np.clip(len(sample.rows) // _FEWEST_ROWS, 1, _MOST_BLOCKS))
    if (where := unrelated(np.arange(len(sample.rows)) * count // len(sample.rows))).any():
        first, last = sample.ids[sample.rows[where][[0, -1]]]
        yield f"about {where.mean():.0%} of the rows, between ids {first} and {last}", where, False
