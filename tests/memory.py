"""The peak memory of a script, apart from that of the tests which run it."""

import subprocess
import sys

# A process starts with its parent's peak, so the script's parent is this small one.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak * (1 if sys.platform == "darwin" else 1024) / 1e9)
"""


def figures_and_peak(script):
    """The numbers that the script prints, then its peak in gigabytes."""
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, script], text=True)
    return [float(word) for word in printed.split()]
