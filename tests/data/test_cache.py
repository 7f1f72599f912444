import numpy as np
import pytest
from etils import epath

from rbpasta_jax.stages.cache import cached


class Numbers:
    name = "numbers"

    def __init__(self, version=1, settings=0, fail_at=None):
        self.version, self.settings, self.fail_at, self.computed = version, settings, fail_at, []

    def fingerprint(self):
        return self.settings

    def __call__(self, inputs):
        if self.fail_at in inputs:
            raise KeyboardInterrupt
        self.computed += inputs
        return [(np.full((number % 3, 2), number),) for number in inputs]


def computed(folder, inputs, **options):
    stage = Numbers(**options)
    found = cached(stage, inputs, epath.Path(folder))
    assert [own.tolist() for (own,) in found] == [[[n, n]] * (n % 3) for n in inputs]
    return stage.computed


def test_an_interrupted_stage_keeps_its_finished_batches(tmp_path):
    assert computed(tmp_path, [1, 2, 3]) == [1, 2, 3]
    with pytest.raises(KeyboardInterrupt):
        computed(tmp_path, [4, 5], fail_at=5)
    assert computed(tmp_path, [5, 4, 3, 2, 1]) == [5, 4]


def test_another_version_or_setting_is_computed_again(tmp_path):
    changes = [{}, {"version": 2}, {"settings": 1}, {}]
    assert [computed(tmp_path, [1], **change) for change in changes] == [[1], [1], [1], []]


def test_a_file_that_is_damaged_anywhere_gives_no_wrong_value(tmp_path):
    computed(tmp_path, [2])
    (path,) = tmp_path.rglob("*.safetensors")
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in b"", b"junk", whole[:-1], *flipped:
        path.write_bytes(damaged)
        assert computed(tmp_path, [2]) == [2]
    assert computed(tmp_path, [2]) == []
