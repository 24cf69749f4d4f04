import gc

import pytest

from pyworkq._observe import metrics


@pytest.fixture
def no_series_yet():
    """Series last as long as the process, so forget those of earlier tests."""
    gc.collect()
    metrics._reset()
