"""Every benchmark, each job in a process of its own, so that first calls are cold and peak memory is its own."""

import importlib
import subprocess
import sys

for name in ["bumps", "hyperparameters", "selection", "workloads", "calls", "scale"]:
    module = importlib.import_module(name)
    for job in module.JOBS:
        subprocess.run([sys.executable, module.__file__, job.__name__], check=True)
