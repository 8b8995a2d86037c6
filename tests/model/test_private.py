"""What a release of PyMC may move is imported in one place."""

import re
from pathlib import Path

import pm_earlystop as pes

PUBLIC = {"from pymc.distributions import transforms", "from pymc.ode import DifferentialEquation"}


def test_only_one_module_imports_from_inside_pymc():
    pattern = r"^ *(from pymc\.\S+ import .*|from pytensor\S* import .*\b_\w+.*)$"
    sources = Path(pes.__file__).parent.rglob("*.py")
    lines = {
        path.name: re.findall(pattern, path.read_text("utf-8"), re.MULTILINE) for path in sources
    }
    assert {name for name, found in lines.items() if set(found) - PUBLIC} == {"private.py"}
