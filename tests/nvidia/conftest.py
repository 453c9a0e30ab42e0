import os
from pathlib import Path

import pytest

from tests.agent.conftest import site, standin  # noqa: F401
from tests.components import lacking


@pytest.fixture(scope="session")
def nvidia_file():
    """Finds a file of NVIDIA's package, which is not part of the repository."""
    folder = os.environ.get("FASTCOL_NVML_DEV")
    if not folder:
        lacking("set FASTCOL_NVML_DEV to where conda-forge's cuda-nvml-dev is; .ci/run installs it")
    return lambda name: next(Path(folder).glob(f"targets/*/{name}"))
