"""`emx-cgen package`: a model to a folder that builds, installs or imports as another ecosystem expects."""

import argparse
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from emx_cgen.cli.job import Job
from emx_cgen.errors import OptionError
from emx_cgen.files import encoded, write_files
from emx_cgen.frontend.tensors import external_files
from emx_cgen.packaging import find_kind

_RECORD = ".emx-cgen-files.json"  # the digest of each file as it was written, which tells ours from the user's


def run(args: argparse.Namespace) -> int:
    kind, folder = find_kind(args.kind), args.folder
    if folder.exists() and not folder.is_dir():
        raise OptionError(f"{folder} is not a folder", "name another DIR")
    if args.kind != "cmake" and (args.emit_selftest or args.emit_board_runner or args.emit_data_file):
        raise OptionError(f"--for {args.kind} takes none of the --emit flags", "drop them, or package --for cmake")
    job = Job(args, **kind.defaults)
    console, compilation = job.console, job.compile()
    files = {**kind.files(compilation), **kind.built(compilation, job.build)}
    sources = {path.resolve() for path in (job.model_path, *external_files(job.model))}
    for path in (folder / name for name in files):
        if path.resolve() in sources or (path.exists() and not path.is_file()):
            raise OptionError(f"{path} is part of the model, or no regular file", "name another DIR")
    digests = {name: _digest(content) for name, content in files.items()}
    own = _unchanged_files(folder)
    foreign = [name for name in files if name not in own and _digest_at(folder / name) not in (None, digests[name])]
    if foreign and not args.force:
        raise OptionError(
            f"this would replace {', '.join(str(folder / name) for name in foreign)}, which emx-cgen did not write "
            "or which changed since",
            "name another DIR, or add --force",
        )
    stale = sorted(own - set(files))
    contents: dict[str, str | bytes | None] = {**files, _RECORD: json.dumps(digests, indent=2) + "\n"}
    write_files({folder / name: content for name, content in (contents | dict.fromkeys(stale)).items()})

    for name in files:
        console.say(f"{folder / name} ({(folder / name).stat().st_size:,} bytes)", "Wrote")
    for name in stale:
        console.say(f"{folder / name}, which belonged to the earlier package", "Removed")
    console.say(kind.usage(compilation, folder.as_posix()))
    about = {"status": "ok", "name": compilation.program.signature.name, "target": compilation.target.name}
    console.result({**about, "files": [str(folder / name) for name in files], "checksum": compilation.program.checksum})
    return 0


def _digest(content: str | bytes) -> str:
    """Carriage returns are left out, as version control may add them."""
    digest = hashlib.sha256()
    for piece in encoded(content):
        digest.update(piece.replace(b"\r", b""))
    return digest.hexdigest()


def _digest_at(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


def _unchanged_files(folder: Path) -> set[str]:
    """The files in the folder that an earlier package wrote, and that nobody has changed."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (OSError, ValueError):
        return set()
    listed = record.items() if isinstance(record, Mapping) else ()
    inside = ((name, digest) for name, digest in listed if (folder / name).resolve().is_relative_to(folder.resolve()))
    return {name for name, digest in inside if digest and _digest_at(folder / name) == digest}
