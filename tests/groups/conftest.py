from ..pool.conftest import line  # noqa: F401
