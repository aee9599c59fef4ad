import pytest
from sites import NAMES, Processes, Threads


@pytest.fixture
def threads(tmp_path, monkeypatch, request):
    federation = Threads(tmp_path, monkeypatch, getattr(request, "param", NAMES))
    yield federation
    federation.close()


@pytest.fixture
def processes(tmp_path, request):
    federation = Processes(tmp_path, getattr(request, "param", NAMES))
    yield federation
    federation.close()
