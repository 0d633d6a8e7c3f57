"""The `farm` program. Only here is the process farm's own."""

import atexit
import gc

from farm.cli.main import main


def run() -> None:
    gc.set_threshold(1_000_000)  # rows hold no cycles, and looking for some slows a large run or file
    atexit.register(gc.freeze)  # the search at exit would take a quarter of a short command
    main(prog_name="farm")


if __name__ == "__main__":
    run()
