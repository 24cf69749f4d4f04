"""The docs' examples run. tests/ecosystem runs those of the page that needs other libraries."""

import pytest

from ..examples import ECOSYSTEM_PAGE, PAGES, examples_in, run_example


@pytest.mark.parametrize("source", examples_in(page for page in PAGES if page != ECOSYSTEM_PAGE))
def test_an_example_runs(source, tmp_path):
    run_example(source, tmp_path)
