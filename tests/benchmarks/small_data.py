"""The wait on small real data, from builder call to result, beside hand-written PyMC.

    uv run python -m tests.benchmarks.small_data [workload ...]

Each side runs in a fresh process on an empty compile cache, and then in another on the cache that
it left. Each process fits again, to nine tenths of the rows.
"""

import argparse
import pkgutil

import pandas as pd

from tests.benchmarks import workloads
from tests.benchmarks.measuring import empty_cache, import_everything, in_fresh_process, timed
from tests.benchmarks.ratios import agreement, load, sample, summarise


def measure(name, side):
    _, imports = timed(import_everything)
    workload = load(name)
    data = workload.data()
    idata, first = timed(sample, workload, side, data)
    seconds = {"imports": imports["wall s"], "first": first["wall s"]}
    if side == "fit":
        other = data.sample(frac=0.9, random_state=0)
        seconds["second"] = timed(sample, workload, side, other)[1]["wall s"]
    return seconds | summarise(workload, idata)


def compare(name):
    runs = {}
    for side in ("fit", "hand-written"):
        with empty_cache():
            for cache in ("cold", "warm"):
                runs[cache, side] = in_fresh_process(measure, name, side)
    rows = {}
    for cache in ("cold", "warm"):
        ours, theirs = runs[cache, "fit"], runs[cache, "hand-written"]
        rows[cache] = {
            "fit s": ours["first"],
            "hand-written s": theirs["first"],
            "share": ours["first"] / theirs["first"],
            "second fit s": ours["second"],
            "imports s": ours["imports"],
            "ESS": ours["ESS"],
            "their ESS": theirs["ESS"],
        } | agreement(ours["table"], theirs["table"])
    return pd.DataFrame(rows.values(), rows)


def main():
    names = [x.name for x in pkgutil.iter_modules(workloads.__path__) if x.name.startswith("real_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=names)
    for name in parser.parse_args().workloads or names:
        print(f"\n{name}\n{compare(name).round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
