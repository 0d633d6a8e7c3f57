"""From a command to a matrix and its operators' file."""

import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from farm.capture.journal import Entry, read_journals
from farm.capture.matrix_file import FIRST_LINE, line_of, matrix_text
from farm.capture.operators_file import OperatorsFile
from farm.capture.program import run_program
from farm.errors import BadInput, ExitCode
from farm.host.files import replacing
from farm.matrix.text import MAX_MATRIX_BYTES
from farm.text.escaping import plain
from farm.text.words import as_argument, counted

_NO_ROOM = "a matrix has no room for so many distinct calls; --steps records fewer"


def capture(
    command: Sequence[str],
    output: Path,
    notify: Callable[[str], None],
    steps: tuple[int, int] | None = None,
    is_eager: bool = False,
) -> int:
    """Returns the program's exit code. However the program ends, the matrix has the calls that it made."""
    _require_writable(output)
    with tempfile.TemporaryDirectory(prefix="farm-", ignore_cleanup_errors=True) as folder:
        code = run_program(command, Path(folder), steps, is_eager)
        calls = read_journals(Path(folder))
    cases, remarks = _sorted_out(calls)
    for remark in remarks:
        notify(plain(remark))
    if not cases:
        notify(f"error: there is no call to replay, so {output} was not written. {_advice(calls, steps, code)}".strip())
        return code or ExitCode.BAD_INPUT
    if code:
        remarks.insert(0, f"The program ended with exit code {code}, so it may not have made all of its calls.")
    operators = OperatorsFile(output)
    text = matrix_text(cases, operators, remarks)
    for path, content in ((operators.path, operators.text), (output, text)):
        with replacing(path) as file:
            file.write(content.encode())
    kinds = counted(len({entry.operator for entry in cases}), "operator")
    notify(
        f"Wrote {output} and {operators.path}: {counted(cases.total(), 'call')} of {kinds}, {len(cases):,} distinct."
    )
    notify(f"`{shlex.join(['farm', 'run', as_argument(str(output))])}` times them.")
    return code


def _require_writable(output: Path) -> None:
    """Before the program runs, which may take long."""
    if output.suffix != ".toml":
        raise BadInput(f"a matrix is a TOML file, so name a .toml file, not {output}")
    if output.exists() and output.stat().st_size and not output.read_bytes().startswith(FIRST_LINE.encode()):
        raise BadInput(f"{output} is not a matrix that `farm capture` wrote, so it stays; remove it or name another")
    OperatorsFile(output)
    try:
        tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        raise BadInput(f"cannot write {output}: {error.strerror}") from None


def _sorted_out(calls: Counter[Entry]) -> tuple[Counter[Entry], list[str]]:
    """The calls that become cases, the most frequent first, and a line for each kind of the others."""
    has_gpu = any(entry.on_gpu and not entry.problem for entry in calls)
    cases: Counter[Entry] = Counter()
    problems: dict[str, Counter[str]] = {}
    room, on_host = 0.9 * MAX_MATRIX_BYTES, 0
    for entry, count in calls.most_common():
        if has_gpu and not entry.on_gpu:
            on_host += count
        elif entry.problem or (room := room - len(line_of(entry, count).encode())) < 0:
            problems.setdefault(entry.problem or _NO_ROOM, Counter())[entry.operator.name] += count
        else:
            cases[entry] = count
    remarks = list(_problem_lines(problems))
    if on_host:
        remarks.append(f"Left out: {counted(on_host, 'call')} on the CPU alone, since the program uses a GPU.")
    return cases, remarks


def _problem_lines(problems: dict[str, Counter[str]]) -> Iterator[str]:
    for problem, names in problems.items():
        for name, count in names.items():
            yield f"Cannot be replayed: {name}, {counted(count, 'call')}: {problem}."


def _advice(calls: Counter[Entry], steps: tuple[int, int] | None, code: int) -> str:
    if calls or (code and not steps):
        return ""
    if steps and steps[0] > 1:
        return f"--steps waits for the program to call an optimizer's step() {counted(steps[0] - 1, 'time')}."
    return (
        "No process was seen to call torch. If the program sets PYTHONPATH and runs a Python that lacks farm, "
        "have it keep what is there, as in PYTHONPATH=src:$PYTHONPATH."
    )
