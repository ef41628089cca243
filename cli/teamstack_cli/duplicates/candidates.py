"""The pairs of signatures that are worth comparing, found without trying all pairs.

Each view of each signature is reduced to the signs of random projections (Charikar, 2002). A round picks a few of
those bits and files each image under the least of its eight values, which no flip or turn changes. Only images that
are filed together are compared, each with a few neighbours at most, so the work grows as n log n on any input.
"""

from random import Random

import numpy as np

from teamstack.progress import track
from teamstack_cli.duplicates.views import FLIP_SIGNS, TRANSPOSED, VIEWS, parts
from teamstack_cli.duplicates.workers import in_blocks, in_threads

_WORDS = 4
_ROUNDS = 256
_NEIGHBOURS = 8
_ENTRIES_AT_ONCE = 2**15  # With fewer rows than this, several rounds share each call to numpy.
# Sorting plain numbers is several times faster than sorting by keys, so one number holds key, further bits and index.
_VIEW_BITS, _FURTHER_BITS, _INDEX_BITS = 3, 12, 24
_SCRAMBLE = 0x9E3779B97F4A7C15
MOST_IMAGES = 2**_INDEX_BITS // 2


def candidate_pairs(signatures: np.ndarray, rows: np.ndarray, least_similarity: float) -> tuple[np.ndarray, np.ndarray]:
    """Among these rows of the signatures; the lower row of each pair comes first."""
    if len(rows) < 2:
        return rows[:0], rows[:0]
    index = _Index(_sign_bits(signatures, rows), least_similarity)
    step = min(max(_ENTRIES_AT_ONCE // len(rows), 1), _ROUNDS // _WORDS)
    # The rounds of one batch take their bits from one word.
    batches = [
        range(word, _ROUNDS, _WORDS)[start : start + step]
        for word in range(_WORDS)
        for start in range(0, _ROUNDS // _WORDS, step)
    ]
    found = np.zeros(0, np.int64)
    for close in track(in_threads(index.close_pairs, batches), "Searching, step", len(batches)):
        merged = np.sort(np.concatenate([found, close]))
        found = merged[np.diff(merged, prepend=-1) > 0]
    return rows[found // len(rows)], rows[found % len(rows)]


def _sign_bits(signatures: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows x views x words. The views are in an order of their own."""
    directions = np.random.default_rng(0).standard_normal((64 * _WORDS, VIEWS.shape[1]), np.float32)
    # Transposing the directions gives the same products as transposing every signature.
    direction_parts = parts(np.vstack([directions, directions[:, TRANSPOSED]])).swapaxes(1, 2)
    bits = np.empty((len(rows), len(FLIP_SIGNS), 2 * _WORDS), np.uint64)

    def fill(block: slice) -> None:
        by_part = parts(signatures[rows[block]]) @ direction_parts
        by_flip = FLIP_SIGNS @ by_part.reshape(len(by_part), -1)
        words = np.packbits(by_flip > 0).view(np.uint64).reshape(len(by_flip), -1, 2 * _WORDS)
        bits[block] = words.swapaxes(0, 1)

    in_blocks(fill, len(rows), "Indexing")
    return bits.reshape(len(rows), len(VIEWS), _WORDS)


class _Index:
    def __init__(self, bits: np.ndarray, least_similarity: float) -> None:
        self._count = len(bits)
        self._codes = bits.reshape(-1, _WORDS)
        # Words x views x rows. The lowest bits name the view, so that the least value brings its view along.
        self._words = np.ascontiguousarray(bits.T)
        self._words &= ~np.uint64(2**_VIEW_BITS - 1)
        self._words |= np.arange(len(VIEWS), dtype=np.uint64)[:, None]
        self._key_bits = int(np.clip(np.log2(self._count), 8, 24))
        # The angle between two signatures is the share of their bits that differ, give or take this much.
        self._most_differing = int(64 * _WORDS * (np.arccos(least_similarity) / np.pi + 0.07))

    def close_pairs(self, rounds: range) -> np.ndarray:
        """The neighbours in these rounds whose bits mostly agree, each as lower row x count + higher row."""
        filed, codes = self._filed(rounds)
        rows, keys = (filed & (2**_INDEX_BITS - 1)).view(np.int64), filed >> (_FURTHER_BITS + _INDEX_BITS)
        has_next = np.append(keys[1:] == keys[:-1], False)
        has_next[self._count - 1 :: self._count] = False  # A round ends there.
        places, close = np.flatnonzero(has_next), []
        for step in range(1, _NEIGHBOURS + 1):
            differing = codes.take(places, axis=0)
            differing ^= codes.take(places + step, axis=0)
            # The product adds the four words' counts up in its top byte.
            counts = np.bitwise_count(differing).view(np.uint32).ravel() * 0x01010101 >> 24
            near = places[counts <= self._most_differing]
            a, b = rows[near], rows[near + step]
            close.append(np.minimum(a, b) * self._count + np.maximum(a, b))
            places = places.compress(has_next.take(places + step))
        return np.concatenate(close)

    def _filed(self, rounds: range) -> tuple[np.ndarray, np.ndarray]:
        """Round after round, the rows' entries in order of their keys, and the bits of the views that gave those."""
        chosen = [Random(turn).sample(range(_VIEW_BITS, 64), self._key_bits) for turn in rounds]
        masks = np.array([[sum(1 << place for place in places) + 2**_VIEW_BITS - 1] for places in chosen], np.uint64)
        first, *others = self._words[rounds[0] % _WORDS]
        least = first & masks
        for words in others:
            np.minimum(least, words & masks, out=least)
        code_rows = (least & (2**_VIEW_BITS - 1)).view(np.int64) + np.arange(self._count) * len(VIEWS)
        keys = (least >> _VIEW_BITS) * _SCRAMBLE >> (_FURTHER_BITS + _INDEX_BITS)
        # Within a crowded file, further bits bring the most alike together. Exact copies keep one order in every
        # round, so that a thousand of them make thousands of pairs and not half a million.
        shifts = np.array([[turn // _WORDS % 40] for turn in rounds], np.uint64)
        further = self._codes.take(code_rows * _WORDS + (rounds[0] + 1) % _WORDS) << shifts >> (64 - _FURTHER_BITS)
        filed = (keys << _FURTHER_BITS | further) << _INDEX_BITS | np.arange(self._count, dtype=np.uint64)
        filed.sort()
        order = (filed & (2**_INDEX_BITS - 1)).view(np.int64) + np.arange(len(rounds))[:, None] * self._count
        return filed.ravel(), self._codes.take(code_rows.take(order.ravel()), axis=0)
