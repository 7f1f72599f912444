"""Says when people begin and end doing things, in a stream that this program opens itself.

python examples/live_frames.py /dev/video0 "drink from a cup" wave
"""

import sys

import av

from rbpasta_jax import Predictor, Watcher

source, *phrases = sys.argv[1:]  # a camera, a stream's address or a file
watcher = Watcher(Predictor(find=phrases), fps=2)

with av.open(source, format="v4l2" if source.startswith("/dev/video") else None) as stream:
    # Without its brackets, `to_image` is called only for the frames that are scored.
    frames = ((frame.to_image, frame.time) for frame in stream.decode(video=0))
    for event in watcher.watch(frames):
        if event.end is None:
            print(f"{event.start:.1f} s: person {event.track} begins: {event.phrase}")
        else:
            print(f"{event.end:.1f} s: person {event.track} ends: {event.phrase}")
