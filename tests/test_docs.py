"""Every Python block of the manual runs, each page in one namespace."""

import re
from pathlib import Path

import pytest

import pm_earlystop as pes

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page: blocks
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", BLOCKS, ids=lambda page: page.name)
def test_a_pages_code_runs(page):
    names = {"__name__": "__main__"}
    for block in BLOCKS[page]:
        exec(compile(block, page.name, "exec"), names)
    assert "pes" in names


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"::: pm_earlystop\.(\w+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    )
    assert sorted(listed) == sorted(pes.__all__)
