"""The report and the command line."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pm_earlystop as pes

from .jobs import Job, job


@job("report", "`report` of the demo")
def report(size):
    dt, path = pes.study(pes.datasets.diabetes_model()), Path(tempfile.mkdtemp()) / "report.html"
    return Job(lambda: pes.report(dt, path))


@job("demo", "`pm-earlystop demo`, with its report", arguments=("demo", "-o", "demo.html"))
@job("help", "`pm-earlystop --help`", arguments=("--help",))
def command(size, arguments):
    line, folder = [Path(sys.executable).with_name("pm-earlystop"), *arguments], tempfile.mkdtemp()
    return Job(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))
