"""Find the folds or runs of rows in which a file stops following its reference."""

from collections.abc import Iterator

import numpy as np

from teamstack.audit.findings import listed
from teamstack.audit.sampled import SampledFile
from teamstack.audit.statistics import TINY, Array, row_products

_FEWEST_ROWS = 20
_UNRELATED = 0.35  # of the correlation that is usual in the file


def unrelated_stretches(file: SampledFile, reference: Array) -> Iterator[tuple[str, Array, bool]]:
    """Suspects only, each with a name, a mask over the sampled rows, and whether it is made of folds."""
    sample, sketch = file.sample, file.sketch()
    terms = [row_products(a, b) for a, b in ((sketch, reference), (sketch, sketch), (reference, reference))]
    terms = terms if file.is_complete else [term * file.present for term in terms]

    def unrelated(blocks: Array, shared: Array, ours: Array, theirs: Array) -> Array | None:
        """From each block's sums of the three terms."""
        fit = shared / np.sqrt(ours * theirs + TINY)
        if fit.min() >= _UNRELATED * fit.max():
            return None
        sizes = np.bincount(blocks, file.present)
        # Where the other models lacked the images, the reference is flat.
        is_judged = (sizes >= _FEWEST_ROWS) & (theirs / theirs.sum().clip(TINY) >= 0.3 * sizes / file.size)
        if is_judged.sum() < 2:
            return None
        usual = np.quantile(fit[is_judged], 0.9)
        mask: Array = (is_judged & (fit < _UNRELATED * usual) & (usual >= 0.2))[blocks] & file.present
        return mask if mask.any() else None

    if sample.folds is not None:
        folds = sample.row_folds
        if (where := unrelated(folds, *(np.bincount(folds, term) for term in terms))) is not None:
            yield "fold " + listed([str(fold) for fold in np.unique(folds[where])]), where, True
    runs = sample.row_runs
    starts = runs.searchsorted(np.arange(runs[-1] + 1))
    if (where := unrelated(runs, *(np.add.reduceat(term, starts) for term in terms))) is not None:
        first, last = sample.ids[sample.rows[where][[0, -1]]]
        yield f"about {where.mean():.0%} of the rows, between ids {first} and {last}", where, False
