"""Keeps the results in "Same name, different numbers" true. Run as a script, it rewrites them."""

import re

from support.paths import ROOT

PAGE = ROOT / "docs" / "same-name-different-numbers.md"
ROW = re.compile(r"^\| ([^|]+) \| `[^`]*` \|", re.MULTILINE)


def refreshed(text):
    """Run the page's code, and return the page with each result in the row of its name."""
    scope = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)), scope)
    shown = {name: " ".join(f"{round(float(x), 3):g}" for x in array.flat) for name, array in scope["results"].items()}
    assert ROW.findall(text) == list(shown)
    return ROW.sub(lambda row: f"| {row[1]} | `{shown[row[1]]}` |", text)


def test_results_are_current():
    assert PAGE.read_text().splitlines() == refreshed(PAGE.read_text()).splitlines()


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
