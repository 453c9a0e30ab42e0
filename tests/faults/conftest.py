from tests.server.conftest import house, rig  # noqa: F401
