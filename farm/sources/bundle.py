"""A frozen set of files: a zip archive, named by the hash of what it holds."""

import hashlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from farm.errors import BadInput
from farm.host.files import replacing

MAX_BUNDLE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Bundle:
    digest: str
    archive: bytes


def freeze(files: set[Path], top: Path) -> Bundle:
    """Packs `files` under their paths relative to `top`."""
    _require_small({file.relative_to(top).as_posix(): file.stat().st_size for file in files})
    return pack({file.relative_to(top).as_posix(): file.read_bytes() for file in files})


def pack(contents: dict[str, bytes]) -> Bundle:
    _require_small({name: len(content) for name, content in contents.items()})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(contents):
            archive.writestr(zipfile.ZipInfo(name), contents[name], zipfile.ZIP_DEFLATED, compresslevel=1)
    return Bundle(digest_of(contents), buffer.getvalue())


def _require_small(sizes: dict[str, int]) -> None:
    if sum(sizes.values()) > MAX_BUNDLE_BYTES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:5]
        raise BadInput(
            f"its sources take {sum(sizes.values()) / 2**20:.1f} MB, and the limit is {MAX_BUNDLE_BYTES >> 20} MB. "
            "Make large data in the benchmark, or read it by an absolute path that the workers share. The largest:"
            + "".join(f"\n  {sizes[name] / 2**20:8.1f} MB  {name}" for name in largest)
        )


def unpack(bundle: Bundle, parent: Path) -> Path:
    """Unpacks into a folder of `parent`, and returns it. Files that an earlier run changed there are put back."""
    contents = contents_of(bundle)
    folder = parent / bundle.digest
    for name, content in contents.items():
        # Entries become plain files whatever their mode says, so no link can lead outside.
        path = folder / name
        if path.is_symlink():
            path.unlink()
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:  # other workers may be reading it
                file.write(content)
    return folder


def python_code(bundle: Bundle) -> bytes:
    """Of all its files, to search in."""
    with zipfile.ZipFile(io.BytesIO(bundle.archive)) as archive:
        return b"\n".join(archive.read(name) for name in archive.namelist() if name.endswith(".py"))


def checksums_of(bundle: Bundle) -> dict[str, tuple[int, int]]:
    """Each file's size and CRC, which need no unpacking."""
    with zipfile.ZipFile(io.BytesIO(bundle.archive)) as archive:
        return {entry.filename: (entry.file_size, entry.CRC) for entry in archive.infolist()}


def contents_of(bundle: Bundle) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(bundle.archive)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BUNDLE_BYTES:
                raise BadInput(f"the source bundle unpacks to over {MAX_BUNDLE_BYTES >> 20} MB")
            contents = {name: archive.read(name) for name in sorted(archive.namelist())}
    except zipfile.BadZipFile as error:
        raise BadInput(f"the source bundle is damaged: {error}") from None
    for name in contents:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise BadInput(f"the source bundle holds {name!r}, which lies outside its folder")
    if digest_of(contents) != bundle.digest:
        raise BadInput("the source bundle is damaged: its content does not match its hash")
    return contents


def digest_of(contents: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(contents.items()):
        digest.update(name.encode() + b"\0" + hashlib.sha256(content).digest())
    return digest.hexdigest()[:32]
