"""The promises, held over generated sagas while messages, processes and people misbehave.

For a longer search, set SAGAFLOW_TEST_EXAMPLES. Each number gives a different, repeatable sample.
"""

import os

import pytest

from tests.promises.machines import Choreography, Events, Language, Locks, Mistakes, NoOrchestrator, Steps, run_machine

EXAMPLES = int(os.environ.get("SAGAFLOW_TEST_EXAMPLES", "150"))
SHARES = {Steps: 0.8, Language: 1, Locks: 0.4, Choreography: 1, NoOrchestrator: 0.4, Events: 0.5, Mistakes: 0.5}


@pytest.mark.timeout(max(600, 2 * EXAMPLES))
@pytest.mark.parametrize("machine", SHARES)
def test_promises_hold(machine):
    run_machine(machine, max(1, round(EXAMPLES * SHARES[machine])), sample=EXAMPLES)
