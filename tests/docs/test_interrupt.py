"""Ctrl-C in a real notebook kernel."""

import pytest

SETUP = """
import kelley as kl
import numpy as np
import pymc as pm
with pm.Model() as model:
    pm.StudentT("y", 4, mu=pm.Normal("centre"), observed=np.linspace(-3, 3, 100_000))
first = kl.fit(model, draws=200, seed=1)
"""


@pytest.mark.examples
def test_an_interrupt_stops_a_fit_and_leaves_the_kernel_usable():
    from jupyter_client.manager import run_kernel

    with run_kernel() as client:

        def run(code):
            return client.execute_interactive(code, timeout=300, output_hook=id)["content"]

        assert run(SETUP)["status"] == "ok"
        # This warm-up is over an hour long, so a reply at all means that it was stopped.
        client.execute("kl.fit(model, tune=5 * 10**6)", stop_on_error=False)
        while client.get_iopub_msg(timeout=60)["msg_type"] != "display_data":
            pass  # until the progress bars show
        client.parent.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        again = "assert kl.fit(model, draws=200, seed=1).posterior.equals(first.posterior)"
        assert run(again)["status"] == "ok"
