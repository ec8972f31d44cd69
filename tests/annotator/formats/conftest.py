import pytest

from tests.support import (
    generate_sample,
    save_image,
)


@pytest.fixture
def photo(input_directory):
    return save_image(input_directory / "a.jpg", generate_sample(0)[0])
