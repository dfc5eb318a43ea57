import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture
def data():
    """The folder of public data sets."""
    if not os.environ.get("UPDATER_TEST_DATA"):
        pytest.skip("UPDATER_TEST_DATA does not name the folder of public data sets")
    return Path(os.environ["UPDATER_TEST_DATA"]).resolve()
