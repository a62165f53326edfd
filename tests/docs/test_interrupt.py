"""Ctrl-C in a real notebook kernel."""

import pytest

SETUP = """
import kelley as kl
people = kl.simulate.two_groups(500, seed=1)
model = kl.true_score("skill ~ group", people, latent={"skill": kl.Score("test", reliability=0.8)})
first = kl.fit(model, seed=1)
"""


@pytest.mark.examples
def test_an_interrupt_stops_a_fit_and_leaves_the_kernel_usable():
    from jupyter_client.manager import run_kernel

    with run_kernel() as client:

        def run(code):
            return client.execute_interactive(code, timeout=300, output_hook=id)["content"]

        assert run(SETUP)["status"] == "ok"
        # This warm-up would take hours, so a reply at all means that the interrupt stopped it.
        client.execute("kl.fit(model, tune=10**10)", stop_on_error=False)
        while client.get_iopub_msg(timeout=60)["msg_type"] != "display_data":
            pass  # until the progress bars show
        client.parent.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        again = "assert kl.fit(model, seed=1).posterior.equals(first.posterior)"
        assert run(again)["status"] == "ok"
