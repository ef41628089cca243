"""Find the pictures that hosts serve in place of a dead link, and keep them from training."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from teamstack_cli.fetch.failures import Reason
from teamstack_cli.fetch.store import Store, placeholder_error

# Without labels, only sheer numbers tell a placeholder from a product that is listed often.
UNLABELLED_FACTOR = 4


def disagreement(labels: Sequence[Hashable]) -> float:
    """The share of labels that differ from the commonest."""
    return 1 - max(Counter(labels).values()) / len(labels) if labels else 0.0


def is_placeholder(labelled: list[list[Hashable]], ids: int, overall: float, least_ids: int) -> bool:
    """Judge one picture by its labels, a list for each split, and by the number of its ids in all.

    A placeholder's labels are about as mixed as the whole set's (`overall` is that disagreement),
    while a photo that is merely listed many times keeps to one class, a few slips aside.
    """
    if not 0 < least_ids <= ids:
        return False
    known = sum(map(len, labelled))
    mixed = sum(disagreement(labels) * len(labels) for labels in labelled) / max(known, 1)
    if known >= least_ids:
        return mixed > overall / 2
    return ids >= UNLABELLED_FACTOR * least_ids and (mixed > 0 or known < 2)


def settle(stores: list[Store], least_ids: int) -> None:
    """Set aside every placeholder, and restore what no longer counts as one."""
    seen: dict[str, dict[Store, set[str]]] = defaultdict(dict)
    for store in stores:
        for picture, images in store.ledger.ids_by_picture.items():
            seen[picture][store] = images
    overall = max(disagreement(list(store.labels.values())) for store in stores)
    placeholders = {
        picture
        for picture, places in seen.items()
        if (ids := sum(map(len, places.values()))) >= least_ids
        and is_placeholder(
            [[store.labels[image] for image in images if image in store.labels] for store, images in places.items()],
            ids,
            overall,
            least_ids,
        )
    }
    for store in stores:
        _apply(store, placeholders)


def _apply(store: Store, placeholders: set[str]) -> None:
    store.placeholders, error = placeholders, placeholder_error()
    for image, entry in list(store.ledger.latest.items()):
        if image in store.paths and entry.picture in placeholders:
            entry = replace(entry, reason=error.reason, detail=error.detail)
            # With other URLs left to try, the id is not settled yet.
            store.set_aside(replace(entry, listed="") if len(store.urls[image]) > 1 else entry)
        elif entry.reason == Reason.PLACEHOLDER and entry.picture not in placeholders and image in store.names:
            store.restore(entry)
