"""Writes docs/api.md from the docstrings, and lists those that fall short. `make api` runs it."""

import ast
import importlib
import inspect
import re
import textwrap
from pathlib import Path

import jaxlsrl

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
INTRODUCTION = """# API reference

`make api` writes this page from the docstrings. T counts rows, A actions, n features and S states.
`Scalar` is one number, which may be traced, and `Numbers` is an array or nested lists.

The examples assume these imports:

```python
import jax
import jax.numpy as jnp
import numpy as np

import jaxlsrl as lsrl
```
"""
# The heading of each part of the package, in the page's order.
TOPICS = {
    "Data": ("data", "io"),
    "Fitting": ("fit", "auto", "planners"),
    "Policies": ("policy", "rules"),
    "Evaluation": ("evaluation",),
    "Features": ("features", "learn_features"),
    "Moments and models": ("models", "numerics"),
    "Environments": ("envs",),
    "Online learning": ("online",),
    "Many runs": ("sweep", "distributed"),
    "Plots": ("plot",),
}
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Examples?):\n((?:(?: {4}.*)?\n)*)", re.M)
ENTRY = re.compile(r"^([*\w, ]+): (.*(?:\n {4}.*)*)", re.M)


def public_names(module=jaxlsrl, prefix="lsrl"):
    """Each function and class in an `__all__`, by the name that a user writes."""
    found = {}
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        if inspect.ismodule(value):
            found |= public_names(value, f"{prefix}.{name}")
        elif inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value)):
            found[f"{prefix}.{name}"] = value
    return found


def documented():
    """The public names, and the classes that they return or hold, except for feature maps."""
    names = public_names() | public_names(importlib.import_module("jaxlsrl.plot"), "lsrl.plot")
    shortest = {}
    for name in sorted(names, key=len):
        shortest.setdefault(names[name], name)
    for value in list(shortest):
        hints = inspect.get_annotations(inspect.unwrap(value))
        for hint in hints.values() if inspect.isclass(value) else [hints.get("return")]:
            for kind in (hint, *getattr(hint, "__args__", ())):
                if is_result(kind, value):
                    shortest.setdefault(kind, kind.__name__)
    return {name: value for value, name in shortest.items()}


def is_result(kind, source):
    """Whether users read this class: they only pass on a feature map or an environment."""
    if not (inspect.isclass(kind) and kind.__module__.startswith("jaxlsrl.")):
        return False
    opaque = "__call__" in vars(kind) or issubclass(kind, jaxlsrl.envs.Environment)
    return not opaque and (not inspect.isclass(source) or kind.__name__ in source.__doc__)


def definition(value):
    """The syntax tree, whose annotations read as written and not as a JAX version prints them."""
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def parameters(node):
    return [
        x for x in ast.walk(node.args) if isinstance(x, ast.arg) and x.arg not in ("self", "cls")
    ]


def is_property(node):
    return any("property" in ast.unparse(x) for x in node.decorator_list)


def methods(cls):
    """The public methods and properties. Overrides and properties need no docstring."""
    return [
        node
        for node in definition(cls).body
        if isinstance(node, ast.FunctionDef)
        and not node.name.startswith(("_", "tree_"))
        and (ast.get_docstring(node) or not (is_property(node) or hasattr(cls.__base__, node.name)))
    ]


def shortfalls(name, value):
    """What a docstring lacks."""
    node = definition(value)
    text = (ast.get_docstring(node) or "") + "\n"
    sections = {title: textwrap.dedent(body) for title, body in SECTION.findall(text)}
    if inspect.isclass(value):
        fields = [x.target.id for x in node.body if isinstance(x, ast.AnnAssign)]
        fields += getattr(value, "__members__", ())
        wanted = {"a docstring": text.strip()}
        wanted |= {f"a docstring for .{x.name}": ast.get_docstring(x) for x in methods(value)}
        # `Attributes` and `Args` both count, since a class is often its own constructor.
        listed = sections.get("Attributes", "") + sections.get("Args", "")
    else:
        fields, listed = [x.arg for x in parameters(node)], sections.get("Args", "")
        returns_nothing = node.returns is not None and ast.unparse(node.returns) == "None"
        wanted = {"Returns": returns_nothing or "Returns" in sections, "an example": ">>>" in text}
    described = re.findall(r"\w+", " ".join(names for names, _ in ENTRY.findall(listed)))
    wanted |= {f"`{x}`": x in described for x in fields if not x.startswith("_")}
    missing = [what for what, present in wanted.items() if not present]
    return [f"{name} ({value.__module__}) lacks {', '.join(missing)}"] if missing else []


def share_of_bare_any():
    """Among the parameters of every function in the package; an untyped one counts as `Any`."""
    bare = [
        x.annotation is None or ast.unparse(x.annotation) == "Any"
        for path in (ROOT / "jaxlsrl").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.FunctionDef)
        for x in parameters(node)
    ]
    return sum(bare) / len(bare)


def as_markdown(node):
    def section(match):
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title.startswith("Example"):
            return f"```pycon\n{body}\n```\n\n"
        if title in ("Args", "Attributes"):
            body = "\n" + ENTRY.sub(r"- `\1`: \2", body)
        return f"**{title.replace('Args', 'Arguments')}**\n{body}\n\n"

    return SECTION.sub(section, (ast.get_docstring(node) or "") + "\n").strip()


def signature(name, node):
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args)).replace("=", " = ")
    return f"{name}({arguments})" + (f" -> {ast.unparse(node.returns)}" if node.returns else "")


def entry(name, value):
    node = definition(value)
    parts = [f"### {name}", as_markdown(node)]
    if inspect.isclass(value):
        for x in methods(value):
            heading = x.name if is_property(x) else signature(x.name, x)
            parts.append(f"**`.{heading}`**\n{as_markdown(x)}")
    else:
        lines = re.sub(r"(.{1,94}$|.{1,94},) ?", r"\1\n    ", signature(name, node))
        parts.insert(1, f"```text\n{lines.rstrip()}\n```")
    return "\n\n".join(parts) + "\n"


def page():
    topic_of = {package: topic for topic, packages in TOPICS.items() for package in packages}
    names, contents, entries, anchors = documented(), ["| Topic | Names |", "|---|---|"], [], set()
    for topic in TOPICS:
        entries.append(f"## {topic}\n")
        anchors.add(topic.lower())
        links = []
        for name in sorted(names, key=lambda name: (name.rpartition(".")[2].lower(), name)):
            if topic_of[names[name].__module__.split(".")[1]] == topic:
                anchor = name.replace(".", "").lower()
                anchor += "-1" * (anchor in anchors)  # as Markdown tells `Stream` from `stream`
                anchors.add(anchor)
                links.append(f"[{name.rpartition('.')[2]}](#{anchor})")
                entries.append(entry(name, names[name]))
        contents.append(f"| {topic} | {', '.join(links)} |")
    return "\n".join([INTRODUCTION, *contents, "", *entries])


def all_shortfalls():
    return [line for name, value in documented().items() for line in shortfalls(name, value)]


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    print(*all_shortfalls(), f"{share_of_bare_any():.1%} of parameters are a bare Any.", sep="\n")
