import pytest

pytest.register_assert_rewrite("tests.drain.random_stop")
