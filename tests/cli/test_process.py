import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="torch uses libgomp on Linux")
@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)],
)
def test_torchs_threads_spin_briefly_unless_the_user_chose(given, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= given | {"OMP_DISPLAY_ENV": "VERBOSE"}
    command = [sys.executable, "-m", "vaeaudit", "adapter", "check", "--model", "missing"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in ended.stderr
