"""The cache of compiled programs only ever saves time."""

import os
import subprocess
import sys

PROGRAM = """
import jax
from rbpasta_jax.data.folders import keep_compiled
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
keep_compiled()
jax.monitoring.register_event_listener(lambda event, **_: print(event))
print(jax.jit(lambda x: x + 1)(41))
"""


def is_loaded(folder):
    environment = os.environ | {"TFDS_DATA_DIR": str(folder), "JAX_COMPILATION_CACHE_DIR": ""}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )
    assert done.stdout.endswith("42\n") and "cache" not in done.stderr, done.stderr
    return "cache_hits" in done.stdout


def test_a_half_written_program_is_compiled_once_more(tmp_path):
    assert not is_loaded(tmp_path)
    (path,) = (tmp_path / "rbpasta/compiled").glob("*-cache")
    os.truncate(path, path.stat().st_size // 2)
    assert [is_loaded(tmp_path), is_loaded(tmp_path)] == [False, True]


def test_a_folder_that_cannot_be_made_gives_no_warning(tmp_path):
    (tmp_path / "file").touch()
    assert not is_loaded(tmp_path / "file")


def test_a_folder_that_cannot_be_written_gives_no_error(tmp_path, as_a_user):
    from rbpasta_jax.data.folders import _open_programs

    (folder := tmp_path / "compiled").mkdir(0o555)
    programs, _ = _open_programs(str(folder))
    programs.put("key", b"program")
    assert programs.get("key") is None
