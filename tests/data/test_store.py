import numpy as np
import pytest
from etils import epath
from rbpasta_jax.data.store import Store

from tfds_hicodet.errors import InputError


def store(folder, computed, fail_at=None):
    def compute(indices):
        for index in indices:
            if index == fail_at:
                raise KeyboardInterrupt
            computed.append(index)
            yield (np.full((index % 3, 2), index),)

    return Store(epath.Path(folder), 150, (0,), compute, "numbers")


def test_an_interrupted_store_keeps_its_whole_shards_only(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        store(tmp_path, [], fail_at=100)
    computed = []
    numbers = store(tmp_path, computed)
    assert computed == list(range(64, 150))
    assert [numbers[i][0].tolist() for i in (1, 99, 148)] == [[[1, 1]], [], [[148, 148]]]


def test_a_damaged_shard_is_named(tmp_path):
    store(tmp_path, [])
    (tmp_path / "00000064.zip").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"00000064\.zip is damaged"):
        store(tmp_path, [])[70]
