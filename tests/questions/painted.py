"""Pictures in which a person's colour says what they do, and stand-ins that read it."""

import functools
import itertools
import zlib

import numpy as np
import scipy.ndimage
from PIL import Image

from tfds_hicodet import hico
from tfds_hicodet.records import Detections

# What a view can show. No phrase describes the last two, so only teaching can name them.
LOOKS = ("idle", "kick sports ball", "throw sports ball", "smoke", "play tuba")
LOOKS += ("kick sports ball+smoke", "with sports ball", "xxx", "yyy")
IDLE, KICKS, THROWS, SMOKES, PLAYS, KICKS_AND_SMOKES, HAS_A_BALL, SALUTES, BOWS = range(9)
_WIDTH, _SYNONYMS = 128, {"boot": "kick", "booting": "kick"}
_SERIALS = itertools.count()


def person(place):
    return (10 + 100 * place, 30, 50 + 100 * place, 130)


def ball(place, top=110):
    return (52 + 100 * place, top, 72 + 100 * place, top + 20)


def paint(*looks, balls=(), path=None, places=2):
    """People from left to right. Saved pictures all differ, and so do their views, a little."""
    image = Image.new("RGB", (100 * places, 140), "white")
    serial = next(_SERIALS) if path else 0
    image.putpixel((0, 0), (128, *divmod(serial, 256)))
    for place, look in enumerate(looks):
        image.paste((255, 10 * look, (serial + 50 * place) % 100 if path else 0), person(place))
    for box in balls:
        image.paste("blue", box)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    return image


def _unit(vector):
    return vector / np.linalg.norm(vector)


@functools.cache
def _direction(word):
    return _unit(np.random.default_rng(zlib.crc32(word.encode())).standard_normal(_WIDTH))


def _meaning(phrase):
    """The sum of a direction for the verb, whatever its ending, and one for the object."""
    verb, *thing = phrase.removeprefix("a ").removeprefix("person ").split()
    ideas = {_SYNONYMS.get(verb, verb)[:3], " ".join(thing)} - {"wit", ""}
    return _unit(sum(map(_direction, sorted(ideas)), 1e-9 * _direction("")))


def phrase_vector(phrase):
    """A view scores 18 for its own phrase, about 3 for half of it, and about -12 for another."""
    return np.append(30 * _meaning(phrase), -12).astype(np.float32)


def embed_phrases(_stage, phrases):
    return [(phrase_vector(phrase),) for phrase in phrases]


def embed_views(_stage, views):
    def vector(view):
        x, y = ((view.subject[:2] + view.subject[2:]) / 2).astype(int)
        _, green, blue = view.photograph.pixels[y, x].tolist()
        look = LOOKS[index] if (index := round(green / 10)) < len(LOOKS) else "idle"
        return np.append(sum(map(_meaning, look.split("+"))) + 0.1 * _direction(f"{blue}"), 1)

    return [(vector(view).astype(np.float16),) for view in views]


class Detector:
    """Each red patch is a person and each blue one a ball, unless its name is "no-balls"."""

    labels = tuple(dict.fromkeys(["person", "sports_ball", *hico.coco_objects().values()]))

    def __init__(self, name, **_):
        self.channels = (0,) if name == "no-balls" else (0, 2)

    def __call__(self, images):
        return list(map(self.find, images))

    def find(self, image):
        rows = []
        for thing, channel in enumerate(self.channels):
            mask = (image[..., channel] > 200) & (image[..., 1] < 120)
            for y, x in scipy.ndimage.find_objects(scipy.ndimage.label(mask)[0]):
                rows.append((x.start, y.start, x.stop, y.stop, thing))
        table = np.reshape(rows, (-1, 5)).astype(int)
        return Detections(table[:, :4].astype("f4"), table[:, 4], np.ones(len(table), "f4"))


def passing(prediction):
    """Who does what, at the model's threshold."""
    return {(own.person, own.phrase) for own in prediction.above_threshold().interactions}


def write_boxed(folder, count):
    """The views show only that there is a ball. Its height tells the verbs apart."""
    lines = ["image,verb,object,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2,split"]
    for index in range(count):
        box, name = ball(0, (10, 110)[index % 2] + index % 5), f"{index}.png"
        paint(HAS_A_BALL, balls=[box], path=folder / "images" / name)
        verb, split = ("flip", "flop")[index % 2], "test" if index < count // 4 else "train"
        fields = name, verb, "sports_ball", *person(0), *box, split
        lines.append(",".join(map(str, fields)))
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder
