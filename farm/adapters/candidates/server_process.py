"""The process of a `SandboxServer`. Its first argument names a module with `preload` and `serve`."""

import importlib
import sys

from farm.adapters.leading_imports import without_collecting

if __name__ == "__main__":
    with without_collecting():
        from farm.adapters.candidates import inside

        module = importlib.import_module(f"{__package__}.{sys.argv.pop(1)}")
        module.preload()
    inside.fork_on_request(module.serve)
