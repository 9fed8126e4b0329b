from pathlib import Path

import pytest

from tests.gate.parity import CHECK, MODEL, write_parity_task


@pytest.fixture
def baseline(run_cli):
    Path("parity.py").write_text(MODEL)
    assert run_cli(*CHECK, "--update", "-m", "parity:encode", "-t", write_parity_task()).status == 0
    return Path("baseline.json")
