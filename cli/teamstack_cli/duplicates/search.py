"""Similar signatures, in any of the eight flips and turns, without comparing all pairs.

Each view of each signature is reduced to the signs of random projections (Charikar, 2002). A round picks a few of
those bits and files each image under the least of its eight values, which no flip or turn changes. Only images that
are filed together are compared, each with a few neighbours at most, so the work grows as n log n on any input.
"""

from dataclasses import dataclass

import numpy as np

from teamstack.progress import track
from teamstack_cli.duplicates.signatures import VIEWS

_WORDS = 4
_ROUNDS = 256
_NEIGHBOURS = 8
_CHUNK = 4096
_FEWEST_FOR_PATTERNS = 100
_ORDINARY_WEIGHT = 5
# Sorting plain numbers is several times faster than sorting by keys, so one number holds key, further bits and index.
_VIEW_BITS, _FURTHER_BITS, _INDEX_BITS = 3, 12, 24
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
MOST_IMAGES = 2**_INDEX_BITS // 2


@dataclass(frozen=True)
class Pairs:
    """Image `first`, seen in `view`, looks like image `second`. The most alike come first."""

    first: np.ndarray
    second: np.ndarray
    view: np.ndarray
    similarity: np.ndarray

    def __len__(self) -> int:
        return len(self.first)


def find_pairs(signatures: np.ndarray, least_similarity: float) -> Pairs:
    """Each image has several rows in `signatures`. Two images are as alike as their most alike rows."""
    images, rows, cells = signatures.shape
    pairs = similar_rows(signatures.reshape(-1, cells), least_similarity)
    first, second = pairs.first // rows, pairs.second // rows
    best = np.sort(np.unique(first * images + second, return_index=True)[1])
    best = best[first[best] != second[best]]
    return Pairs(first[best], second[best], pairs.view[best], pairs.similarity[best])


def similar_rows(signatures: np.ndarray, least_similarity: float) -> Pairs:
    """Of a picture with more than nine copies, not every pair is listed, but enough to link them all."""
    usable = np.flatnonzero(signatures.any(axis=1))
    signatures = discount_common(signatures)
    first, second = (usable[side] for side in _candidates(_sign_bits(signatures, usable), least_similarity))
    view, similarity = np.zeros(len(first), int), np.zeros(len(first), np.float32)
    for start in range(0, len(first), _CHUNK // 8):
        part = slice(start, start + _CHUNK // 8)
        ours, theirs = _unit(signatures[first[part]]), _unit(signatures[second[part]])
        by_view = np.stack([np.einsum("ij,ij->i", ours.take(order, axis=1), theirs) for order in VIEWS], axis=1)
        view[part], similarity[part] = by_view.argmax(axis=1), by_view.max(axis=1).round(5)
    kept = np.flatnonzero(similarity >= least_similarity)
    kept = kept[np.argsort(-similarity[kept], kind="stable")]
    return Pairs(first[kept], second[kept], view[kept], similarity[kept])


def discount_common(signatures: np.ndarray) -> np.ndarray:
    """Shrink the patterns that many images share, such as the ribs in chest X-rays, to an ordinary weight.

    The patterns are the principal components over all eight views, so this commutes with flips and turns.
    """
    usable = np.flatnonzero(signatures.any(axis=1))
    if len(usable) < _FEWEST_FOR_PATTERNS:
        return signatures
    sample = _unit(signatures[usable[:: max(1, len(usable) // 8192)]])
    moments = sample.T @ sample
    weights, patterns = np.linalg.eigh(np.mean([moments[np.ix_(order, order)] for order in VIEWS], axis=0))
    ordinary = _ORDINARY_WEIGHT * weights.mean()
    shrink = (patterns * np.sqrt(ordinary / np.maximum(weights, ordinary))) @ patterns.T
    result = np.zeros_like(signatures)
    for rows in np.array_split(usable, -(-len(usable) // _CHUNK)):
        values = signatures[rows].astype(np.float32) @ shrink
        result[rows] = np.rint(values * (127 / np.abs(values).max(axis=1, keepdims=True)))
    return result


def _unit(signatures: np.ndarray) -> np.ndarray:
    values = signatures.astype(np.float32)
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def _sign_bits(signatures: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Words x views x images."""
    directions = np.random.default_rng(0).standard_normal((VIEWS.shape[1], 64 * _WORDS), np.float32)
    # Moving the directions gives the same products as moving every signature.
    all_views = np.hstack([directions[np.argsort(order)] for order in VIEWS])
    bits = np.empty((_WORDS, len(VIEWS), len(rows)), np.uint64)
    for start in track(range(0, len(rows), _CHUNK), "Indexing, block"):
        signs = signatures[rows[start : start + _CHUNK]].astype(np.float32) @ all_views > 0
        bits[..., start : start + _CHUNK] = np.packbits(signs, axis=1).view(np.uint64).reshape(-1, len(VIEWS), _WORDS).T
    return bits


def _candidates(bits: np.ndarray, least_similarity: float) -> tuple[np.ndarray, np.ndarray]:
    count, random = bits.shape[2], np.random.default_rng(1)
    width = int(np.clip(np.log2(max(count, 1)), 8, 24))
    # The angle between two signatures is the share of their bits that differ, give or take this much.
    most_differing = 64 * _WORDS * (np.arccos(least_similarity) / np.pi + 0.07)
    by_image = np.ascontiguousarray(bits.T).reshape(-1, _WORDS)
    found = np.zeros(0, np.int64)
    for turn in track(range(_ROUNDS), "Searching, round"):
        views, keys = _file(bits[turn % _WORDS], random.choice(np.arange(_VIEW_BITS, 64), width, replace=False))
        codes = by_image[np.arange(count) * len(VIEWS) + views]
        # Within a crowded file, further bits bring the most alike together. Exact copies keep one order in every
        # round, so that a thousand of them make thousands of pairs and not half a million.
        further = codes[:, (turn + 1) % _WORDS] << np.uint64(turn // _WORDS % 40) >> np.uint64(64 - _FURTHER_BITS)
        ranked = np.sort(
            (keys << np.uint64(_FURTHER_BITS) | further) << np.uint64(_INDEX_BITS) | np.arange(count, dtype=np.uint64)
        )
        order = (ranked & np.uint64(2**_INDEX_BITS - 1)).astype(np.int64)
        keys, codes, places, close = keys[order], codes.take(order, axis=0), np.arange(count), []
        for step in range(1, _NEIGHBOURS + 1):
            places = places[places < count - step]
            places = places[keys[places] == keys[places + step]]
            differing = np.bitwise_count(codes.take(places, axis=0) ^ codes.take(places + step, axis=0))
            near = places[differing @ np.ones(_WORDS, np.uint16) <= most_differing]
            a, b = order[near], order[near + step]
            close.append(np.minimum(a, b) * count + np.maximum(a, b))
        merged = np.sort(np.concatenate([found, *close]))
        found = merged[np.diff(merged, prepend=-1) > 0]
    return np.divmod(found, max(count, 1))


def _file(words: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the view whose bits at these places are least, and a number that stands for those bits."""
    mask = np.uint64(sum(1 << int(place) for place in places))
    least = ((words & mask) | np.arange(len(words), dtype=np.uint64)[:, None]).min(axis=0)
    keys = (least >> np.uint64(_VIEW_BITS)) * _SCRAMBLE >> np.uint64(_FURTHER_BITS + _INDEX_BITS)
    return (least % np.uint64(len(words))).astype(np.int64), keys
