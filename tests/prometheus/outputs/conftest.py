from tests.agent.conftest import standin  # noqa: F401
