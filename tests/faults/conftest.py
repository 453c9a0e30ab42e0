from tests.server.conftest import rig  # noqa: F401
