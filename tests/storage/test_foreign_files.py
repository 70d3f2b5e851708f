import pytest

import cuemark

FILES = [
    b"name: value\n",
    b'{"rows": [1, 2',
    b'{"cuemark": "0.3"}',
    b'{"cuemark": 1}',
    b'<<<<<<< ours\n{"a": 1}\n=======\n{"a": 2}\n>>>>>>> theirs\n',
]


@pytest.mark.parametrize("mode", ["none", "missing", "all"])
@pytest.mark.parametrize("data", FILES)
def test_a_file_that_is_not_ours_stays_and_no_advice_would_lose_it(path, data, mode):
    path.write_bytes(data)
    with pytest.raises(cuemark.CassetteError) as error, cuemark.use_cassette(path, record=mode):
        pass
    assert "delete" not in str(error.value) and "replace" not in str(error.value)
    assert path.read_bytes() == data
