"""Every benchmark, each job in a process of its own so that first calls are cold; and then their summary."""

import importlib
import subprocess
import sys

import summary
from harness import RECORD

RECORD.unlink(missing_ok=True)
for name in ["bumps", "workloads", "hyperparameters", "calls", "selection", "scale"]:
    module = importlib.import_module(name)
    for job in module.JOBS:
        subprocess.run([sys.executable, module.__file__, job.__name__], check=True)
summary.main()
