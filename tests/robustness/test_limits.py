"""Jobs past a stated limit are refused in a process that has too little memory to try them."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, pandas as pd, kelley as kl

rng, rows = np.random.default_rng(0), 200_000
people = pd.DataFrame({"test": rng.normal(size=rows), "site": np.arange(rows) % 20_000})
people = people.assign(y=rng.normal(people["test"]), events=rng.poisson(2, rows))
people["unit"] = np.maximum(np.arange(rows), rows // 2)
items = pd.DataFrame(np.zeros((rows, 1001), np.int8))
latent = {"skill": kl.Score("test", reliability=0.8)}
idata = kl.fit(kl.true_score("skill ~ 1", people, latent=latent), seed=1, progressbar=False)
jobs = [
    lambda: kl.mese("y ~ skill + C(site)", people, latent=latent),
    lambda: kl.range_restriction("y ~ C(site)", people.assign(y=people.y.where(people.test > 0))),
    lambda: kl.true_score("skill ~ 1", items, latent={"skill": kl.Items(items.columns)}),
    lambda: kl.gamma_poisson("events ~ 1", people, unit="unit"),
    lambda: kl.fit(kl.true_score("skill ~ 1", people, latent=latent, marginalize=False)),
    lambda: kl.fit(kl.true_score("skill ~ 1", people, latent=latent), tune=10**10),
    lambda: kl.fit(kl.true_score("skill ~ 1", people, latent=latent), draws=5 * 10**7),
    lambda: kl.log_likelihood(idata),
    lambda: kl.predict(idata, people),
    lambda: kl.plausible_values(idata, n=10**10),
]
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for job in jobs:
    try:
        job()
        print("accepted")
    except (ValueError, MemoryError) as error:
        print(repr(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is set from Linux's own figures")
def test_each_limit_refuses_within_half_a_gigabyte():
    endings = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).splitlines()
    assert ["over the limit of" in ending for ending in endings] == [True] * 10, endings
