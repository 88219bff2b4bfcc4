"""Single cells of a table, read as people really write them. A bad cell raises `ValueError`."""

import ast
import datetime
import json
import re
import unicodedata
from collections.abc import Mapping
from typing import SupportsFloat, TypeAlias

import numpy as np

Number: TypeAlias = float | list["Number"]

BLANK_WORDS = frozenset({"nan", "na", "n/a", "#n/a", "null", "none", "<na>", "nat"})
FLAG_WORDS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
FLAG_WORDS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
INTEGER = re.compile(r"[-+−]?\d+")
NUMBER = re.compile(r"[-+−]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
ISO_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])(-\d\d([T ].*)?)?")


def tidy(cell: object) -> object:
    """The cell as a plain Python value, or None if it is blank."""
    if type(cell) is str:
        return cell if cell.strip() else None
    if type(cell) in (dict, list, int):
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]")  # finer units would become integers
    if hasattr(cell, "__array__"):
        cell = np.asanyarray(cell).tolist()
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    if isinstance(cell, bytes | str):
        return tidy(cell.decode() if isinstance(cell, bytes) else str.__str__(cell))
    is_null = type(cell).__name__ in ("NAType", "NaTType")
    return None if is_null or (not isinstance(cell, list | tuple | dict) and cell != cell) else cell


def is_blank_word(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in BLANK_WORDS


def text(cell: object) -> str:
    """One spelling for a name, whichever type a file gave it: 7, 7.0 and " 7" are all "7"."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).strip()


def loose(word: str) -> str:
    """A name without what a slip in typing or copying changes."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".")


def number(cell: object) -> Number | None:
    """A number, or nested lists of them with NaN for blanks."""
    if isinstance(cell, list | tuple):
        return [np.nan if (x := number(tidy(item))) is None else x for item in cell] or None
    if cell is None or isinstance(cell, int | float):
        return cell
    if isinstance(cell, SupportsFloat):
        return float(cell)
    if not isinstance(cell, str):
        raise ValueError(cell)
    word = cell.strip().replace("−", "-").lower()
    if word in BLANK_WORDS:
        return None
    if is_list(word):
        spaced = word if "," in word else re.sub(r"(?<=[\w.\]])\s+(?=[-\w\[])", ",", word)
        quoted = re.sub(r"[^\s,()\[\]\"']+", lambda item: f'"{item[0]}"', spaced)
        return number(json.loads(f"[{quoted[1:-1]}]"))
    if word in ("true", "false"):
        return word == "true"
    if "_" in word:  # Python would read the label "1_2" as 12
        raise ValueError(cell)
    return int(word) if INTEGER.fullmatch(word) else float(word)


def flag(cell: object) -> bool | None:
    if cell is None or is_blank_word(cell):
        return None
    if (value := FLAG_WORDS.get(str(cell).strip().lower())) is None:
        raise ValueError(cell)
    return value


def moment(cell: object) -> np.datetime64 | np.timedelta64 | None:
    """A date in UTC, from a date or ISO 8601 text; or a length of time."""
    if cell is None or is_blank_word(cell):
        return None
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    if isinstance(cell, datetime.timedelta):
        return np.timedelta64(cell, "us")
    word = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", str(cell).strip())  # the year first is clear too
    date = datetime.datetime.fromisoformat(word + "-01" if len(word) == len("2024-01") else word)
    return np.datetime64(date.replace(tzinfo=None) - (date.utcoffset() or datetime.timedelta()))


def is_list(cell: object) -> bool:
    """Whether it is a list, or one as JSON, Python or NumPy prints it."""
    if not isinstance(cell, str):
        return isinstance(cell, list | tuple)
    ends = cell.strip()[:1] + cell.strip()[-1:]
    return ends == "[]" or (ends == "()" and ", " in cell)  # "(1)" is an accountant's −1


def is_record(cell: object) -> bool:
    """Whether it is a dict, or one as JSON or Python prints it."""
    return isinstance(cell, dict | Mapping) or (
        isinstance(cell, str) and re.match(r"""\s*\{\s*["'}]""", cell) is not None
    )


def nested(cell: object) -> object:
    """The list or dict that a cell holds or spells."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith("["):  # NumPy prints no commas, and Python would join the items
        cell = re.sub(r"(?<=\S')\s+(?=')", ",", cell)
    words = {"true": True, "false": False, "null": None, "nan": None, "NaN": None}

    class Constants(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.Constant(words.get(node.id, node.id))

    try:
        return json.loads(cell)
    except ValueError:
        try:
            return ast.literal_eval(Constants().visit(ast.parse(cell.strip(), mode="eval")))
        except SyntaxError as error:
            raise ValueError(cell) from error


def part(cell: object, key: object) -> object:
    """What a dict cell holds under `key`, or None."""
    if type(cell) is dict:
        return cell.get(key)
    if cell is None or is_blank_word(cell):
        return None
    if not isinstance(record := nested(cell), Mapping):
        raise ValueError(cell)
    return record.get(key)


def tags(cell: object) -> set[str] | None:
    """The words of a list cell."""
    if cell is None or is_blank_word(cell):
        return None
    if not isinstance(items := nested(cell), list | tuple):
        raise ValueError(cell)
    return {text(item) for item in map(tidy, items) if item is not None}
