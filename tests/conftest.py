import pytensor
import pytest


@pytest.fixture
def interpreted():
    """Run PyTensor's graphs in Python: compiling one costs more than a small test takes."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
