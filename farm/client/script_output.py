"""What a run's scripts printed and wrote on their workers."""

import hashlib
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from farm.errors import BadInput
from farm.host.files import replacing
from farm.ledger import runs
from farm.ledger.connection import Ledger
from farm.records import RunRecord
from farm.render.script_output import plot_csv
from farm.results.columns import Row
from farm.results.rows import read_rows
from farm.sources.bundle import contents_of
from farm.sources.workspace import PRINTED, WRITTEN

_LISTING = ".farm-files.json"  # in a folder of output: the digest of each file that farm wrote there


@dataclass(frozen=True)
class ScriptOutput:
    script: str
    variant: str | None
    printed: str  # on standard output and error
    files: dict[str, bytes]  # by path from the working directory, or from as far above it as they need


def read_outputs(ledger: Ledger, run: RunRecord) -> Iterator[ScriptOutput]:
    """Of the scripts that have ended, well or not, and the CSV file that each plot asks for."""
    yield from _plots_files(ledger, run)
    planned = runs.read_planned(ledger, run, range(run.batches if any(one.is_script for one in run.suites) else 0))
    for number, batch in enumerate(planned):
        group = batch.groups[0]
        suite = run.suites[group.suite]
        if not (suite.is_script and suite.source.invocation):
            continue
        own = {case: at for case, at in runs.read_latest(ledger, run, number).items() if case < len(group.cases)}
        for case, result in sorted(runs.read_results(ledger, run, number, own).items()):
            if result.output:
                contents = contents_of(runs.read_bundle(ledger, run.id, result.output))
                printed = contents.pop(PRINTED).decode(errors="replace")
                files = {Path(name.removeprefix(WRITTEN)): content for name, content in contents.items()}
                top = os.path.commonpath([suite.source.invocation.directory, *(file.parent for file in files)])
                named = {file.relative_to(top).as_posix(): content for file, content in files.items()}
                yield ScriptOutput(suite.benchmark, group.cases[case].variant or None, printed, named)


def _plots_files(ledger: Ledger, run: RunRecord) -> Iterator[ScriptOutput]:
    plots = {name: looks for name, looks in run.plots.items() if "csv" in looks}
    tables: dict[tuple[str, str | None, str], list[Row]] = defaultdict(list)
    for row in read_rows(ledger, run) if plots else ():
        if row["benchmark"] in plots:
            tables[Path(row["source"].rpartition(":")[0]).stem, row["variant"], row["benchmark"]].append(row)
    for (script, variant, name), rows in tables.items():
        yield ScriptOutput(script, variant, "", {plots[name]["csv"]: plot_csv(plots[name], rows).encode()})


def write_outputs(outputs: list[ScriptOutput], run: RunRecord, result_file: Path) -> Path | None:
    """Into a folder beside the result file, and not over the user's own files, which the script has not seen.

    Returns it, unless no script wrote a file. What each printed goes there too.
    """
    if not any(output.files for output in outputs):
        return None
    files: dict[Path, bytes] = {}
    for output, folder in _with_folders(outputs):
        files |= {folder / f"{_one_name(output.script)}.out": output.printed.encode()} if output.printed else {}
        files |= {folder / _inside(name): content for name, content in output.files.items()}
    listing = json.dumps({str(name): _digest(content) for name, content in files.items()}).encode()
    top = first = result_file.with_name(f"{result_file.stem}-files")
    try:
        numbers = itertools.count(2)
        while not _has_room(top, files, earlier := _written_earlier(top)):
            top = first.with_name(f"{first.name}-{next(numbers)}")
        for name in earlier - files.keys():  # they belong to the result file that was replaced
            (top / name).unlink()
        for name, content in (files | {Path(_LISTING): listing}).items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(top / name) as file:
                file.write(content)
    except OSError as error:
        raise BadInput(
            f"cannot write in {top}: {error.strerror}. `farm collect FILE --run {run.id}` writes the files elsewhere."
        ) from None
    return top


def file_names(outputs: list[ScriptOutput]) -> list[str]:
    """As `write_outputs` names them in its folder."""
    return [str(folder / _inside(name)) for output, folder in _with_folders(outputs) for name in output.files]


def _with_folders(outputs: list[ScriptOutput]) -> list[tuple[ScriptOutput, Path]]:
    is_one = len({output.script for output in outputs}) == 1
    return [(one, Path("" if is_one else _one_name(one.script), _one_name(one.variant or ""))) for one in outputs]


def _written_earlier(top: Path) -> set[Path]:
    """The files that farm wrote there, and that nobody has changed."""
    try:
        digests = dict(json.loads((top / _LISTING).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return set()
    names = {_inside(name): digest for name, digest in digests.items()}
    return {name for name, digest in names.items() if _digest_of(top, name) == digest}


def _has_room(top: Path, files: dict[Path, bytes], earlier: set[Path]) -> bool:
    """Whether writing them would lose nothing of the user's."""

    def is_free(name: Path) -> bool:
        if any(os.path.lexists(top / one) and not (top / one).is_dir() for one in name.parents):
            return False
        return name in earlier or not os.path.lexists(top / name) or _digest_of(top, name) == _digest(files[name])

    return all(map(is_free, files))


def _digest_of(top: Path, name: Path) -> str | None:
    """None unless it is a plain file. A link leads to one of the user's."""
    is_plain = (top / name).is_file() and (top / name).resolve() == top.resolve() / name
    return _digest((top / name).read_bytes()) if is_plain else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _inside(name: str) -> Path:
    return Path(*(part for part in name.split("/") if part != ".."))


def _one_name(text: str) -> str:
    return text.replace("/", "_").lstrip(".")
