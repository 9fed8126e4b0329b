"""A probe that exceeds the process's memory limit is rejected before it allocates anything."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_probe_over_address_space_limit_is_rejected():
    rows = "".join(f"word{index} other{index} key{index % 3000},c{index % 3000}\n" for index in range(15_000))
    Path("data.csv").write_text(f"text,label\n{rows}")
    command = f"ulimit -v 6000000; exec {sys.executable} -m evalharness run -m tfidf -t data.csv --json"
    process = subprocess.run(command, shell=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    [result] = json.loads(process.stdout)
    assert result["reason"].startswith("a probe on 3,000 outputs") and "the memory limit is 5." in result["reason"]
