"""What freezing asks of git. Nothing in a repository is written to."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from farm.errors import BadInput

_SUBMODULE, _LINK = "160000", "120000"


def run(
    folder: Path, *arguments: str, problem: str | None = None, env: dict[str, str] | None = None, stdin: str = ""
) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, errors="surrogateescape", env=os.environ | (env or {})
        )
    except OSError as error:
        raise BadInput(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise BadInput(problem or f"git failed: {done.stderr.strip()[-300:]}")
    return done.stdout.strip()


def top_of(folder: Path) -> Path | None:
    with suppress(BadInput):
        return Path(run(folder, "rev-parse", "--show-toplevel"))
    return None


def commit_of(top: Path, rev: str) -> str:
    problem = f"{top} has no revision {rev!r}; a shallow clone may need `git fetch`"
    return run(top, "rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}", problem=problem)


def head_of(top: Path, files: set[Path]) -> str | None:
    """HEAD, with `-dirty` if tracked files differ from it, or if one of these Python files has yet to be added."""
    with suppress(BadInput):
        head = run(top, "rev-parse", "HEAD")
        code = {file.resolve() for file in files if file.suffix == ".py"}
        untracked = {file for file in code if file.is_relative_to(top)} - tracked(top)
        return head + ("-dirty" if run(top, "status", "--porcelain", "-uno") or untracked - ignored(untracked) else "")
    return None


def tracked(top: Path) -> set[Path]:
    return {top / name for name in run(top, "ls-files", "-z", "--recurse-submodules").split("\0")}


def ignored(files: Iterable[Path]) -> set[Path]:
    """Each by the rules of its own repository or submodule."""
    by_repository: dict[Path, dict[str, Path]] = defaultdict(dict)
    for file in files:
        place = file.parent.resolve() / file.name
        if top := next((folder for folder in place.parents if (folder / ".git").exists()), None):
            by_repository[top][str(place)] = file
    found: set[Path] = set()
    for top, names in by_repository.items():
        with suppress(BadInput):  # it fails when there is none
            listed = run(top, "check-ignore", "--stdin", "-z", stdin="\0".join(names)).split("\0")
            found |= {names[name] for name in listed if name in names}
    return found


def renamed(top: Path, commit: str, files: set[Path]) -> dict[Path, Path]:
    """Where these files stood at the commit, if elsewhere: by git's judgement, or else as the one gone of that name."""
    diff = ("-c", "diff.autoRefreshIndex=false", "diff", "-z")  # which would write the index
    fields = run(top, *diff, "--name-status", "-M", "--diff-filter=R", commit, "--").split("\0")
    found = {top / new: top / old for old, new in zip(fields[1::3], fields[2::3], strict=False)}
    changed = (*diff, "--name-only", "--no-renames", "--ignore-submodules")
    gone = [top / name for name in run(top, *changed, "--diff-filter=D", commit, "--").split("\0") if name]
    earlier = {top / name for name in run(top, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")}
    for file in files - earlier - set(found):
        if file.is_relative_to(top) and len(namesakes := [one for one in gone if one.name == file.name]) == 1:
            found[file] = namesakes[0]
    return {file: old for file, old in found.items() if file in files}


def check_out(top: Path, commit: str, tree: Path) -> None:
    """With its submodules, as far as this clone has them. No link in it leads back into the working tree."""
    for link in _check_out(top, commit, tree, tree.with_name("index")):
        target = ((top / link.relative_to(tree)).parent / link.readlink()).resolve()
        written = Path(os.path.normpath(link.parent / link.readlink()))
        if not written.is_relative_to(tree):
            link.unlink()
            link.symlink_to(tree / target.relative_to(top) if target.is_relative_to(top) else target)


def _check_out(top: Path, commit: str, tree: Path, index: Path) -> list[Path]:
    """Through an index of its own, since `git archive` would leave out what is marked export-ignore. Returns links."""
    own = {"GIT_INDEX_FILE": str(index)}
    index.unlink(missing_ok=True)
    run(top, "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "read-tree", commit, env=own)
    run(top, "checkout-index", "--all", f"--prefix={tree}/", env=own)
    links = []
    for entry in filter(None, run(top, "ls-tree", "-r", "-z", "--full-tree", commit).split("\0")):
        facts, _, name = entry.partition("\t")
        mode, _, pinned = facts.split()
        if mode == _LINK and (tree / name).is_symlink():
            links.append(tree / name)
        elif mode == _SUBMODULE and (top / name / ".git").exists():
            with suppress(BadInput):  # without that commit the folder stays empty, and importing from it fails
                links += _check_out(top / name, pinned, tree / name, index)
    return links
