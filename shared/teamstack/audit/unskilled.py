"""Labelled files that are no better than chance, and that no known mix-up repairs."""

import numpy as np

from teamstack.audit.evidence import QUORUM, Dossier, Finding, Sheet
from teamstack.audit.jury import Jury
from teamstack.audit.rows import MAYBE, OUT_OF_STEP, REMEDY
from teamstack.audit.statistics import (
    SIGNIFICANT,
    Array,
    correlation,
    logit,
    unit_columns,
)


def check_unskilled(team: list[Dossier], kind: str) -> None:
    """A labelled file no better than chance: out of step, or did the model learn nothing?"""
    jury = Jury(team, kind)
    suspects = [sheet for sheet in jury.defendants if sheet.skill < 0.1 and sheet.covers(sheet.sample.truth_sketch)]
    test_jury = Jury(team, "test") if suspects else jury
    for sheet in suspects:
        dossier, witnesses = jury.defendants[sheet], jury.witnesses(sheet)
        chance = sheet.sample.chance(sheet.sketch, sheet.sample.truth_sketch)
        fit = correlation(sheet.sketch, sheet.sample.truth_sketch)
        here = jury.agreement(sheet) or 0.0
        if max(fit, here) > 0.05 + 3 * chance or np.square(sheet.sample.truth_sketch).sum() < 8:
            continue
        message = f"its correlation with the labels is {fit:.2f}"
        proven = len(witnesses) >= QUORUM
        bar = max(0.25, max(fit, 0) + SIGNIFICANT * chance, 4 * here)
        test = dossier.sound("test")
        if dossier.skill >= bar:
            message += f", but {dossier.skill:.2f} in the model's other labelled file"
        elif test and (agreed := _clear_agreement(test, test_jury)) >= max(bar, 0.35):
            message += f", but the model's test file agrees with other models' ({agreed:.2f})"
        elif chance < 0.12 and (likeness := _trained_look(sheet, witnesses)):
            message += ", though the values are as confident as a trained model's"
            proven = proven and likeness > 1 and jury.skill_of(witnesses) >= bar
        else:
            continue
        if proven:
            message += f"; {len(witnesses)} other models agree on these rows"
        sheet.condemn(Finding(f"{OUT_OF_STEP if proven else MAYBE}: {message}", REMEDY, proven))


def _clear_agreement(sheet: Sheet, jury: Jury) -> float:
    consensus, agreement = jury.consensus(sheet), jury.agreement(sheet) or 0.0
    return agreement if consensus is not None and agreement > 5 * sheet.sample.chance(sheet.sketch, consensus) else 0.0


def _trained_look(sheet: Sheet, witnesses: list[Sheet]) -> int:
    """0: these could well be noise. 1: they look like a trained model's values. 2: unmistakably so."""
    shares = sheet.sample.truth.mean(axis=0)
    knows_shares = np.abs(sheet.means - shares).sum() < 0.6 * np.abs(shares - shares.mean()).sum()
    is_bold = sheet.boldness >= (0.25 if knows_shares else 0.45)
    ours = _shape(sheet)
    gaps = np.array([np.abs(_shape(witness) - ours).mean() for witness in witnesses[:24] if witness.skill >= 0.5])
    if (gaps <= 0.25).sum() >= 2 or (is_bold and _knows_pairs(sheet)):
        return 2
    return int(is_bold or (gaps <= 0.35).any())


def _shape(sheet: Sheet) -> Array:
    """Quantiles of all values and of each row's largest, which no shuffle changes."""
    values, levels = sheet.given(), [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]
    pooled, top = np.quantile(values[:: max(1, len(values) // 1024)], levels), np.quantile(values.max(axis=1), levels)
    return logit(np.concatenate([pooled, top]), floor=1e-3)


def _knows_pairs(sheet: Sheet) -> bool:
    """Whether its columns go together as the tags do, where some tags do go together."""
    common = np.argsort(-sheet.sample.truth.var(axis=0))[:32]
    units = (unit_columns(values[:, common]) for values in (sheet.values(), sheet.sample.truth))
    ours, true = ((unit.T @ unit)[np.triu_indices(len(common), 1)] for unit in units)
    return (true > 0.25).sum() >= 2 and correlation(ours - ours.mean(), true - true.mean()) >= 0.8
