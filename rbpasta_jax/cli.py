"""The `rbpasta` command. Only the chosen command is imported, so the light ones start fast."""

import argparse
import atexit
import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence

from tfds_hicodet.errors import InputError

COMMANDS = {
    "predict": "find interactions in photographs and video",
    "train": "teach the model from your labels, and check whether that helped",
    "prepare": "build a dataset and print its audit",
    "detect": "find objects and poses in photographs",
    "evaluate": "score a predictions file",
    "export": "write a model as a self-contained folder",
    "rules": "show, draw, convert, mine and compare rule tables",
    "prior": "train the layout prior that the package ships",
    "fit": "fit the scorer's weights that the package ships",
    "study": "compare rule sets or other options over several seeds",
}


@contextlib.contextmanager
def messages_for_bad_input() -> Iterator[None]:
    """Shows our log plainly, and turns what the user can fix into one line."""
    handler = logging.StreamHandler()
    logger = logging.getLogger("rbpasta_jax")
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os._exit(1)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def own_process() -> None:
    """For a process that is only our command."""
    gc.set_threshold(200_000)  # imports and parsed files make objects by the million
    atexit.register(gc.freeze)  # Python's last search for cycles takes 0.4 s once JAX has traced


@messages_for_bad_input()  # around the imports too, which take long enough to be interrupted
def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        own_process()
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="rbpasta")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        if argv and argv[0] == name:
            command = importlib.import_module(f"rbpasta_jax.commands.{name}")
            command.add_arguments(subparser)
    arguments, unknown = parser.parse_known_args(argv)
    if unknown and "overrides" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.overrides = unknown
    command.run(arguments)


if __name__ == "__main__":
    main()
