from pathlib import Path

import pytest

import opfnet


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def data14():
    return opfnet.generate(opfnet.load_case("case14_ieee"), 600, seed=3)


@pytest.fixture(scope="session")
def model14(data14):
    return opfnet.train(data14, hidden=(32, 32), epochs=20, rivals=True)
