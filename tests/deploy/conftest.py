from tests.agent.conftest import site, standin  # noqa: F401
