"""The docs say what the code does."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_reference_is_current():
    lines = runpy.run_path(str(ROOT / "docs/make_reference.py"))["lines"]
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert page == "\n".join(lines()), "run docs/make_reference.py"


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/gpu.md"])
def test_the_code_on_a_page_trains(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        exec(block, names)
    predictions = names["model"].eval()(names["x"]).argmax(1).numpy()
    assert (predictions == names["y"]).mean() > 0.85


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
