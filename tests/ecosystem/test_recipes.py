import pytest

from ..examples import ECOSYSTEM_PAGE, examples_in, run_example


@pytest.mark.parametrize("source", examples_in([ECOSYSTEM_PAGE]))
def test_a_recipe_runs(source, tmp_path):
    run_example(source, tmp_path)
