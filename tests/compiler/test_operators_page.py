"""docs/operators.md is generated from the rules. Run this file to write it again."""

from pathlib import Path

from tftrt_ops.compiler import backend  # noqa: F401 (it registers all the rules)
from tftrt_ops.compiler.emitting import registry

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARK = "<!-- The table is written by tests/compiler/test_operators_page.py. -->\n"


def limits_of(rules):
    texts = dict.fromkeys(rule.limits for rule in rules if rule.limits)
    return " ".join(f"{text[0].upper()}{text[1:].removesuffix('.')}." for text in texts) or "None."


def page():
    rows = {"None.": []}
    for op, rules in sorted(registry.RULES.items()):
        rows.setdefault(limits_of(rules), []).append(f"`{op}`")
    lines = [f"| {', '.join(ops)} | {limits} |\n" for limits, ops in rows.items()]
    introduction = PAGE.read_text().partition(MARK)[0]
    return "".join([introduction, MARK, "\n| Ops | Limits |\n|---|---|\n", *lines])


def test_the_page_is_current():
    assert PAGE.read_text() == page(), f"run `python {Path(__file__).relative_to(PAGE.parents[1])}`"


if __name__ == "__main__":
    PAGE.write_text(page())
