import pytest
from forked import Project, forker


@pytest.fixture(scope="module")
def process():
    with forker() as running:
        yield running


@pytest.fixture
def project(process, tmp_path, server):
    return Project(process, tmp_path, server)
