"""An observation that is one column, where text and large integers are state ids."""

import re
from collections.abc import Sequence

from jaxlsrl.data import cells, column, ids, inference
from jaxlsrl.data.coders import Coder
from jaxlsrl.data.column import Column
from jaxlsrl.data.inference import OVERRIDE, Path, coder_for, ids_for, mostly

_GRID_CELL = re.compile(r"-?\d{1,2},(0|-?[1-9]\d?)")


def lone_coder(path: Path, parts: Sequence[Column], listed: bool) -> Coder:
    """The column's coder. `listed` says that its name came in a list, as in `obs=["x"]`."""
    whole = column.joined(parts)
    if whole.values.ndim > 1 or whole.missing.any() or mostly(whole, inference.holds_list):
        return coder_for(path, parts)
    if whole.kind in "mM" or mostly(whole, inference.is_date):
        return coder_for(path, parts) if listed else ids_for(path, whole)
    if whole.levels is not None:
        if not (_are_measurements(whole, parts[0]) or column.spells_numbers(whole.present)):
            return _text_ids(path, whole, parts)
        problem = column.NO_NUMBER + OVERRIDE.format(whole.name, "id")
        if all(cells.INTEGER.fullmatch(cells.text(cell)) for cell in whole.present):
            parts = [part.parsed(cells.number) for part in parts]  # of any size
        else:
            parts = [column.numbers(part, problem) for part in parts]
    whole = column.joined([column.whole(part) for part in parts])
    if whole.kind == "O" or (whole.kind in "iu" and ids.needs_encoding(whole.values)):
        return ids_for(path, whole)
    is_id = whole.kind in "iu" and not listed
    return coder_for(path, [whole], "number") if is_id else coder_for(path, parts)


def _are_measurements(whole: Column, now: Column) -> bool:
    """A typo must not turn measurements into ids; but "1.1" beside "1.10" is a name."""
    if not mostly(whole, inference.is_measurement):
        return False
    words = [cells.text(cell) for cell in whole.present]
    if any(map(inference.NUMBERED_NAME.fullmatch, words)):
        return False
    if all(map(_GRID_CELL.fullmatch, words)) and 2 * len(words) <= len(whole):
        return False
    seldom_recur = len(now.present) > max(len(now) // 2, 20)
    return seldom_recur or column.spells_numbers([*filter(inference.is_number, words)])


def _text_ids(path: Path, whole: Column, parts: Sequence[Column]) -> Coder:
    """Ids count exactly as they are, unless only the file's layout has padded them."""
    spelled = [{cell for cell in part.present if isinstance(cell, str)} for part in parts]
    kept = [len(set(map(str.strip, words))) == len(words) for words in spelled]
    every = set().union(*spelled)
    trimmed = all(kept) and len(set(map(str.strip, every))) < len(every)
    if len(every) <= 1000:  # among more, some are alike by chance
        spell = cells.text if trimmed else str
        slips = inference.rare_spellings(whole.counts(spell))
        if 0 < len(slips) <= 2:  # with more, such differences are how these ids are told apart
            word, usual = slips.popitem()
            problem = f"and {usual!a} elsewhere. Spell them alike." + OVERRIDE.format(
                whole.name, "id"
            )
            for part in parts:
                if (rows := part.where(lambda cell: spell(cell) == word)).any():
                    part.refuse(int(rows.argmax()), problem)
    return ids_for(path, whole, trimmed)
