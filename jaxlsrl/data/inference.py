"""Deciding from a column's cells how to code it."""

import dataclasses
import datetime
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from jaxlsrl.data import cells, column, ids, labels
from jaxlsrl.data.categories import Categories, Flags, Tags
from jaxlsrl.data.coders import Coder, Ids, Numbers, Times
from jaxlsrl.data.column import Column

Reading: TypeAlias = Literal["number", "flag", "category", "date", "tags", "id"]
Path: TypeAlias = tuple[Hashable, ...]

FEW_LEVELS = 12  # a category of at most so many levels always gets a column for each
SPARE_COLUMNS = 64  # what the larger categories of one table may take between them, likewise
MOST_TAGS = 32

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = re.compile(
    rf"(\w+,? )?(\d+([-/.])\d+\3\d+|\d+\W{_MONTH}\W+\d+|{_MONTH} \d+,? \d+)([ T,].*)?", re.I
)
# 1,5 and $3 and (2) and 12% and 5 kg; but not the range 18-25, nor the ordinal 2nd.
_NUMBER_LIKE = re.compile(
    r"[-+−(~]?(?:(?:[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|[A-Z]{1,2}\$|kr\.?)\s?[-−]?)?"
    r"[.,]?\d[\d.,:'’\s]*(?:[eE][-+]?\d+)?(?!(?:st|nd|rd|th)$)"
    r"(?P<unit>[^\d\s_]{1,8}(?:(?<=[a-z])[23])?)?",
    re.I,
)
# Names made of numbers: the version 1.2.10, a network address, the interval (0, 5].
NUMBERED_NAME = re.compile(r"\d+(\.(0|[1-9]\d?)){2}|\d+(\.\d+){3}|\(.+, .+\]|\[.+, .+\)")
OVERRIDE = " To take them as written, pass read_as={{{!r}: {!r}}}."


def leaves(path: Path, parts: Sequence[Column]) -> Iterator[tuple[Path, Sequence[Column]]]:
    """A column itself; or if it holds dicts, a column for each of their keys."""
    if not any(map(cells.is_record, parts[0].present[:1])):
        yield path, parts
        return
    keys: set[Hashable] = set()
    records = [part.parsed(_record, column.NO_RECORD) for part in parts]
    for part in records:
        keys.update(*part.present)  # type: ignore[arg-type]
    for key in sorted(keys, key=str):
        yield from leaves((*path, key), [part.part(key) for part in records])


def _record(cell: object) -> object:
    if not cells.is_record(cell) and not cells.is_blank_word(cell):
        raise ValueError(cell)
    return None if cells.is_blank_word(cell) else cells.nested(cell)


def coder_for(path: Path, parts: Sequence[Column], reading: Reading | None = None) -> Coder:
    """The coder of a column, given in `parts` such as its observations and next observations."""
    whole = column.joined(parts)
    chosen = reading or _reading(whole)
    if chosen == "category":
        return _categories(path, whole)
    if chosen == "flag":
        return _flags(path, whole, column.joined([column.flags(part) for part in parts]))
    if chosen == "tags":
        return _tags(path, parts)
    if chosen == "id":
        return ids_for(path, whole)
    if chosen == "date":
        whole = column.joined([column.moments(part) for part in parts])
        times = Times(path, dates=whole.kind != "m")
        return _measured(times, times.read(whole), times.dates)
    problem = column.NO_NUMBER + ("" if reading else OVERRIDE.format(whole.name, "category"))
    read = [_finite(column.numbers(part, problem)) for part in parts]
    if len({part.values.shape[1:] for part in read if not part.missing.all()}) > 1:
        raise ValueError(f"{parts[1].name!r} and {whole.name!r} hold lists of different sizes.")
    whole = column.joined(read) if len(read) == 1 or not read[1].missing.all() else read[0]
    coder = Numbers(path, whole.values.shape[1:], integer=whole.kind in "biu")
    return _measured(coder, whole.array(), None if reading is None else False)


def _finite(read: Column) -> Column:
    if read.kind == "f" and (bad := np.isinf(read.values)).any():
        read.refuse(int(bad.reshape(len(read), -1).any(axis=1).argmax()), "which is infinite.")
    return read


def _reading(whole: Column) -> Reading:
    """What a column holds. Numbers with a fault count as numbers, so that the fault is named."""
    if whole.levels is None:
        if whole.kind == "b" and whole.values.ndim == 1:
            return "flag"
        if whole.kind in "iu" and whole.values.ndim == 1 and _are_keys(whole.values):
            return "category"
        return "date" if whole.kind in "mM" else "number"
    if mostly(whole, holds_list):
        return "tags" if mostly(whole, _has_words, of=_has_items) else "number"
    if mostly(whole, lambda cell: NUMBERED_NAME.fullmatch(str(cell).strip()) is not None):
        return "category"
    if mostly(whole, is_date):
        return "date"
    if mostly(whole, is_measurement) and mostly(whole, is_number):
        return "number"
    if not (words := {cells.text(cell).lower() for cell in whole.present} - cells.BLANK_WORDS):
        return "category"
    if words <= {"true", "false", "yes", "no"} or words in ({"t", "f"}, {"y", "n"}):
        return "flag"
    if all(map(cells.INTEGER.fullmatch, words)) and any(re.match(r"0\d|\d{20}", x) for x in words):
        return "category"  # postal codes and account numbers
    if mostly(whole, lambda cell: _DATE_LIKE.fullmatch(str(cell).strip()) is not None):
        return "date"
    if mostly(whole, is_number) or mostly(whole, is_measurement):
        return "number"
    # Whole numbers with a unit, as against the sizes S, M and 2XL or the seats 12A, 3B and 7F.
    matches = [match for word in words if (match := _NUMBER_LIKE.fullmatch(word))]
    few_strays = len(words) - len(matches) <= max(len(words) // 5, 1)
    few_units = len({match["unit"] for match in matches}) <= 2
    return "number" if few_strays and few_units and mostly(whole, _is_number_like) else "category"


def _are_keys(values: np.ndarray) -> bool:
    """Whether integers are too long for floats, and are not times in nanoseconds."""
    if max(-int(values.min()), int(values.max())) < 2**53 or not (values % 1000).any():
        return False
    return len(np.unique(values)) <= max(len(values) // 2, 100)


def holds_list(cell: object) -> bool:
    """Text such as "[deleted]" is a name: the words of a printed list have quotes."""
    is_name = isinstance(cell, str) and _has_words(cell) and not re.search("[\"']", cell)
    return cells.is_list(cell) and not (is_name and _has_items(cell))


def mostly(
    whole: Column, test: Callable[[object], bool], of: Callable[[object], bool] = lambda _: True
) -> bool:
    """Whether half of the cells pass the test, or more than half of the distinct ones."""
    if (levels := whole.levels) is None:
        return False
    counts = np.bincount(whole.values, minlength=len(levels))
    sample = np.random.default_rng(0).choice(len(levels), min(len(levels), 2000), False).tolist()
    counted = [i for i in sample if levels[i] is not None and not cells.is_blank_word(levels[i])]
    counted = [i for i in counted if of(levels[i])]
    passed = [i for i in counted if test(levels[i])]
    return bool(passed) and (
        2 * len(passed) > len(counted) or 2 * counts[passed].sum() >= counts[counted].sum()
    )


def is_number(cell: object) -> bool:
    return cells.NUMBER.fullmatch(str(cell).strip()) is not None


def _is_number_like(cell: object) -> bool:
    return is_number(cell) or _NUMBER_LIKE.fullmatch(str(cell).strip()) is not None


def is_date(cell: object) -> bool:
    times = datetime.date | datetime.time | datetime.timedelta
    return isinstance(cell, times) or cells.ISO_DATE.fullmatch(str(cell).strip()) is not None


def _has_items(cell: object) -> bool:
    return re.search(r"\w", str(cell)) is not None


def _has_words(cell: object) -> bool:
    """Whether a list has items that are no attempt at numbers."""
    items = re.findall(r"""[^\s,()\[\]"']+""", str(cell))
    plain = cells.BLANK_WORDS | {"true", "false"}
    return not any(_is_number_like(item) for item in items) and not plain >= {
        *map(str.lower, items)
    }


def _measured(coder: Numbers, values: np.ndarray, shift: bool | None) -> Numbers:
    """Adds fills for blanks; and offsets, by default where float32 would lose too much."""
    values = values.reshape(len(values), -1)
    low, high = (f.reduce(values).astype(float) for f in (np.fmin, np.fmax))
    near, span = np.where(low * high > 0, np.minimum(abs(low), abs(high)), 0), high - low
    far = (near > 4 * span) & ((near >= 2**24) | ((near > 2**13 * span) & (span > 0)))
    if shift is None and far.any():
        far &= ((values.astype(np.float32) != values) & (values == values)).any(axis=0)
    middle = np.nan_to_num((low + high) / 2)
    middle = np.where(span >= 1, np.round(middle), middle)
    offsets = np.where(far if shift is None else shift, middle, 0.0)
    changes: dict[str, tuple] = {"offsets": tuple(offsets.tolist()) if offsets.any() else ()}
    if values.dtype.kind == "f" and (blank := np.isnan(values)).any():
        gaps: dict[bytes, list[int]] = {}
        fills = np.zeros(values.shape[1])
        for i in np.flatnonzero(blank.any(axis=0)).tolist():
            gaps.setdefault(blank[:, i].tobytes(), []).append(i)
            if not blank[:, i].all():
                fills[i] = np.median(values[~blank[:, i], i]) - offsets[i]
        changes |= {"fills": tuple(fills.tolist()), "gaps": tuple(map(tuple, gaps.values()))}
    return dataclasses.replace(coder, **changes)  # type: ignore[arg-type]


def _flags(path: Path, whole: Column, read: Column) -> Flags:
    words = {cells.flag(cell): cell for cell in whole.present if isinstance(cell, str)}
    spelled = (words.get(False, "false"), words.get(True, "true")) if words else (False, True)
    return Flags(path, bool(read.missing.any()), spelled)


def _categories(path: Path, whole: Column) -> Categories:
    """The levels in sorted order, with blanks last."""
    whole = whole.factored()
    found: dict[str | None, Hashable] = {}
    for level in whole.levels or ():
        if isinstance(level, float) and level.is_integer():
            level = int(level)
        key = None if level is None else cells.text(level)
        found.setdefault(key, level if isinstance(level, int | float) else key)
    slips = [word for word in rare_spellings(whole.counts(cells.text)) if len(word) > 2]
    for word in slips:
        del found[word]
    levels = sorted(found.values(), key=labels.order)
    return Categories(path, tuple(levels), len(levels), len(slips))


def rare_spellings(counts: Counter[str]) -> dict[str, str]:
    """The words that look like slips, each with the far commoner word that it resembles."""
    alike: dict[str, list[str]] = {}
    for word, _ in counts.most_common():
        alike.setdefault(cells.loose(word), []).append(word)
    return {
        word: usual
        for usual, *others in alike.values()
        if others and counts[usual] >= 5 * counts[others[0]]
        for word in others
    }


def within_budget(coders: Sequence[Coder], parts: Sequence[Sequence[Column]]) -> tuple[Coder, ...]:
    """Leaves the largest categories a column for only their commonest levels."""
    fitted, spare = list(coders), SPARE_COLUMNS
    large = [
        (i, x) for i, x in enumerate(coders) if isinstance(x, Categories) and x.own > FEW_LEVELS
    ]
    for i, coder in sorted(large, key=lambda item: (item[1].own, item[1].name)):
        if (spare := spare - coder.own) >= 0:
            continue
        seen = parts[i][0]
        counts = seen.counts(cells.text)
        common = sorted(counts, key=lambda key: (-counts[key], key))[: FEW_LEVELS - 1]
        common = [key for key in common if counts[key] * 2 * FEW_LEVELS >= len(seen)]
        own = [x for x in coder.levels if x is None or cells.text(x) in common]
        others = (x for x in coder.levels if x not in own)
        fitted[i] = dataclasses.replace(coder, levels=(*own, *others), own=len(own))
    return tuple(fitted)


def _tags(path: Path, parts: Sequence[Column]) -> Tags:
    counts: Counter[str] = Counter()
    for part in map(Column.factored, parts):
        lists = part.each(cells.tags, "but most of its cells hold lists of words.")
        for words, count in zip(lists, np.bincount(part.values).tolist(), strict=True):
            counts.update(dict.fromkeys(words or (), count))
    common = sorted(counts, key=lambda tag: (-counts[tag], tag))[:MOST_TAGS]
    return Tags(path, tuple(sorted(common)), len(counts) > MOST_TAGS)


def ids_for(path: Path, whole: Column, trimmed: bool = False) -> Ids:
    """The coder of a column of state ids, which remembers those that it cannot turn back."""
    whole = column.whole(whole)
    if whole.kind in "iu" and whole.values.max() < 2**63:
        return Ids(path, integer=True)
    present = whole.factored().present
    integers = all(cells.INTEGER.fullmatch(cells.text(cell)) for cell in present)
    coder = Ids(path, integer=integers and column.spells_numbers(present), trimmed=trimmed)
    coder.spellings.update(ids.spellings(set(map(coder.identity, present))))
    return coder


def is_measurement(cell: object) -> bool:
    word = cells.text(cell) if isinstance(cell, float) else str(cell).strip()
    fraction = re.search(r"\d[.,]\d+\D*$|\de[-+]\d", word) is not None
    return fraction and _is_number_like(word)
