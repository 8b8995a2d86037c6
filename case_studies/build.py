"""Run every case study, and write the index page of their findings and key figures."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILT, DOCS = HERE.parent / "build" / "case_studies", HERE.parent / "docs"

sections = [
    "# Case studies\n\nEach is one script in `case_studies/`. `make case-studies` runs them all, "
    "writes their reports to `build/case_studies/`, and writes this page from what they print."
]
for script in sorted(HERE.glob("[0-9]*.py")):
    subprocess.run([sys.executable, script, "--to", BUILT], check=True)
    question, source = ast.get_docstring(ast.parse(script.read_text(encoding="utf-8"))).split(
        "\n\n", 1
    )
    shutil.copy(BUILT / f"{script.stem}.png", DOCS / "figures")
    finding = (BUILT / f"{script.stem}.txt").read_text(encoding="utf-8")
    figure = f"![The key figure of {script.name}](figures/{script.stem}.png)"
    sections.append(f"## {question}\n\n`{script.name}`. {source}\n\n{finding}\n\n{figure}")
shutil.copy(BUILT / "error.png", DOCS / "figures")
(DOCS / "case-studies.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
