"""Downloads, from a hub on loopback."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
import types

import pytest

from rbpasta_jax.pretrained import hub

PINNED, NEWER = "facebook/dinov2-small", "b" * 40
WHOLE = {"config.json": b"{}", "model.safetensors": bytes(1_500_000)}
SHARDED = {
    "config.json": b"{}",
    hub.SHARD_INDEX: json.dumps(
        {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    ).encode(),
    "1.safetensors": bytes(1_000_000),
    "2.safetensors": bytes(2_000_000),
}


@pytest.fixture
def server(tmp_path):
    """Serves `files` at any revision, with main at NEWER. `run` starts a new client process."""
    state = types.SimpleNamespace(files=WHOLE)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            *_, revision, name = self.path.split("/")
            body = state.files.get(name, b"")
            self.send_response(200 if body else 404)
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", revision.replace("main", NEWER))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    def run(code):
        own = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        own = {k: v for k, v in own.items() if not k.startswith(("HF_", "HUGGING"))}
        own |= {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{http_server.server_port}",
        }
        own |= {"HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", f"from rbpasta_jax.pretrained.hub import *; {code}"]
        return subprocess.run(command, env=own, capture_output=True, text=True)

    def stop():
        http_server.shutdown()
        http_server.server_close()

    http_server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
    state.run, state.stop = run, stop
    yield state
    stop()


def fingerprint(files):
    return hashlib.sha256(b"".join(hashlib.sha256(b).digest() for b in files.values())).hexdigest()


@pytest.mark.parametrize(
    ("name", "revision", "files", "size"),
    [(PINNED, hub.REVISIONS[PINNED], WHOLE, "1.5 MB"), ("some/one", NEWER, SHARDED, "3.0 MB")],
)
def test_a_model_is_announced_and_downloaded_once(server, name, revision, files, size):
    server.files = files
    code = f"import sys; print(model_folder({name!r}).name, weights_fingerprint({name!r}),"
    code += " 'huggingface_hub' in sys.modules)"
    first = server.run(code)
    assert first.stdout.split() == [revision, fingerprint(files), "True"], first.stderr
    assert f"Downloading {name} ({size})" in first.stderr
    second = server.run(code)
    assert (second.stdout.split(), second.stderr) == ([revision, fingerprint(files), "False"], "")


def test_a_cache_of_another_revision_serves_only_without_a_network(server):
    server.run(
        f"import huggingface_hub as h; [h.hf_hub_download({PINNED!r}, f) for f in MODEL_FILES]"
    )
    code = f"print(model_folder({PINNED!r}).name)"
    offline = server.run(f"os.environ['HF_HUB_OFFLINE'] = '1'; {code}")
    assert offline.stdout.strip() == NEWER
    assert "cached revision" in offline.stderr
    assert server.run(code).stdout.strip() == hub.REVISIONS[PINNED]


def test_a_missing_file_is_named_before_anything_is_downloaded(server, tmp_path):
    result = server.run("model_folder('some/one', (*MODEL_FILES, 'vocab.json'))")
    assert "it has no vocab.json" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.rglob("model.safetensors"))


@pytest.mark.parametrize("name", [PINNED, "./no/such/folder"])
def test_without_a_network_the_error_names_the_option(server, name):
    server.stop()
    result = server.run(f"model_folder({name!r}, option='--detector')")
    assert "Retrying" not in result.stderr
    assert "InputError" in result.stderr.splitlines()[-1]
    assert "give --detector a folder" in result.stderr.splitlines()[-1]


def test_a_large_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "_QUICKLY_HASHED", 0)
    for name, body in WHOLE.items():
        (tmp_path / name).write_bytes(body)
    assert hub.weights_fingerprint(tmp_path) == fingerprint(WHOLE)
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert hub.weights_fingerprint(tmp_path) == fingerprint(WHOLE)
    (tmp_path / "model.safetensors").write_bytes(changed := b"1" * 1_500_000)
    assert hub.weights_fingerprint(tmp_path) == fingerprint(WHOLE | {"model.safetensors": changed})
