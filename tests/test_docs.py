"""The docs say what the code does."""

import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These pages train a classifier `model` of `x` and `y`.
TRAINING = {"README.md", "guide.md", "gpu.md", "data.md", "distributed.md"}
HAS_LEARNED = "assert (model.eval()(x).argmax(1).numpy() == np.asarray(y)).mean() > 0.85"


def code_of(page):
    blocks = re.findall(r"^( *```python\n.*?```)", page.read_text("utf-8"), re.S | re.M)
    return "".join(textwrap.dedent(block).removeprefix("```python")[:-3] for block in blocks)


def test_the_reference_is_current():
    lines = runpy.run_path(str(ROOT / "docs/make_reference.py"))["lines"]
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert page == "\n".join(lines()), "run docs/make_reference.py"


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    code = code_of(page) + (HAS_LEARNED if page.name in TRAINING else "")
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
