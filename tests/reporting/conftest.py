import shutil

import numpy as np
import pytest

from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from tfds_hicodet.vocabulary import Vocabulary

VOCABULARY = Vocabulary(
    ("hold", "play", "sit_on"), ("bench", "guitar", "person"), ((0, 1), (1, 1), (2, 0))
)
QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@pytest.fixture(scope="session")
def split():
    """From (image, class, human box, object box), and the same with a score after the class."""

    def columns(rows, numbers):
        boxes = np.array([row[-2:] for row in rows], float).reshape(-1, 2, 4)
        fields = [np.array([row[i] for row in rows], kind) for i, kind in enumerate(numbers)]
        return *fields, boxes[:, 0], boxes[:, 1]

    def make(pairs, rows, vocabulary=VOCABULARY):
        count = 1 + max(row[0] for row in [*pairs, *rows])
        names, known = tuple(f"{i}.jpg" for i in range(count)), np.ones((count, 3), bool)
        truth = Truth(vocabulary, names, *columns(pairs, (int, int)), known)
        return Predictions(*columns(rows, (int, int, float))), truth

    return make


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report away from its run. It may log no error and ask for no other file."""
    page, troubles = browser.new_page(), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda r: r.url.endswith("/shown.html") or troubles.append(r.url))

    def open_page(content):
        (tmp_path / "shown.html").write_bytes(content)
        page.goto((tmp_path / "shown.html").as_uri())
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        return page

    yield open_page
    assert troubles == []
    page.close()
