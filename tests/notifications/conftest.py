from tests.alerts.conftest import watch  # noqa: F401
