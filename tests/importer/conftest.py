import pytest

from tests.importer.logs import read_path


@pytest.fixture
def read(tmp_path):
    """Reads text, bytes or a list of lines as a log."""

    def read(content, name="gpu.csv", **options):
        if isinstance(content, list):
            content = "\n".join(content) + "\n"
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_path(path, **options)

    return read
