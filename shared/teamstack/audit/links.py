"""A sigmoid or softmax applied to what were already probabilities."""

import numpy as np

from teamstack.audit.evidence import Dossier, Finding, Sheet
from teamstack.audit.statistics import Array, log_loss, logit

_ROUNDING = 0.025


def check_double_links(team: list[Dossier], is_multiclass: bool) -> None:
    for dossier in team:
        _check(dossier, is_multiclass)


def _check(dossier: Dossier, is_multiclass: bool) -> None:
    """Labelled files come first: they show what the test file should look like."""
    was_doubled = False
    for sheet in dossier.sheets.values():
        values = sheet.given()
        undone = _undo_softmax(values) if is_multiclass else _undo_sigmoid(values)
        if undone is None:
            continue
        evidence = _repair(sheet, undone) if sheet.kind != "test" else _contrast(dossier, undone)
        if sheet.kind == "test" and was_doubled:
            evidence = "the model's labelled predictions have the same fault"
        if evidence:
            was_doubled = True
            link = "softmax" if is_multiclass else "sigmoid"
            message = (
                f"a {link} was applied twice: every value lies between {values.min():.3g} and "
                f"{values.max():.3g}, and {evidence}"
            )
            sheet.condemn(Finding(message, f"Apply the {link} once, and write the file again.", True))


def _undo_sigmoid(values: Array) -> Array | None:
    return _if_probabilities(logit(values)) if values.min() > 0.49 else None


def _undo_softmax(values: Array) -> Array | None:
    if values.min() < 0.9 / (np.e + values.shape[1]):
        return None
    logs = np.log(values)
    return _if_probabilities(logs - logs.mean(axis=1, keepdims=True) + 1 / values.shape[1])


def _if_probabilities(undone: Array) -> Array | None:
    """A timid model's values fit the squashed range too, but they do not stop dead at its edge."""
    fits = undone.min() >= -_ROUNDING and undone.max() <= 1 + _ROUNDING
    reaches_edge = np.quantile(undone, 0.02) <= 0.2 or np.quantile(undone, 0.98) >= 0.9
    return undone if fits and reaches_edge and undone.max() - undone.min() >= 0.3 else None


def _repair(sheet: Sheet, undone: Array) -> str:
    truth = sheet.sample.truth[sheet.present]
    before, after = log_loss(truth, sheet.given()), log_loss(truth, undone)
    if after > 0.9 * before:
        return ""
    return f"undoing one lowers the log loss per class from {before:.3g} to {after:.3g}"


def _contrast(dossier: Dossier, undone: Array) -> str:
    """Whether the test values, once unsquashed, spread as the model's labelled ones do."""
    scored = dossier.scored
    if scored is None:
        return ""
    usual, squashed = scored.given(), dossier.sheets["test"].given()
    if squashed.std() > 0.7 * usual.std() or undone.std() > 2 * usual.std():
        return ""
    if np.mean((usual < squashed.min()) | (usual > squashed.max())) < 0.25:
        return ""
    return f"undoing one restores the range of {scored.kind}, {usual.min():.3g} to {usual.max():.3g}"
