"""Expectations as they were at a git revision."""

import subprocess
from pathlib import Path

from emx_cgen.errors import HarnessError
from emx_cgen.harness import store


def load_folder_or_revision(source: str, folder: Path) -> store.Expectations:
    """The expectations in the folder `source`, or else those that `folder` held at the revision `source`."""
    if source and Path(source).is_dir():
        files = store.read_folder(Path(source))
        if not files and any(not path.name.startswith(".") for path in Path(source).iterdir()):
            # Most likely a checkout given in place of its expectations; as a base it would hide every regression.
            raise HarnessError(f"{source} holds no expectation files; name the folder that does")
        return store.parse(files, f"{Path(source)}/")
    return store.parse(read_revision(source, folder), f"{source}:{folder}/")


def read_revision(revision: str, folder: Path) -> dict[str, bytes]:
    """A revision from before the folder existed has no files."""
    folder = folder.resolve()
    inside = next(path for path in (folder, *folder.parents) if path.is_dir())
    prefix = "" if inside == folder else f"{folder.relative_to(inside).as_posix()}/"
    try:
        commit = git(inside, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except HarnessError as error:
        raise HarnessError(
            f"{revision!r} is neither a folder nor a git revision ({error}); check the name, or fetch it"
        ) from None
    blobs = {}
    for line in git(inside, "ls-tree", "-r", "-z", commit, "--", prefix or ".").split(b"\0")[:-1]:
        details, _, path = line.decode(errors="replace").partition("\t")
        if store.is_expectation_file(path.removeprefix(prefix)):
            blobs[path.removeprefix(prefix)] = details.split()[2]
    stream = git(inside, "cat-file", "--batch", stdin="".join(f"{blob}\n" for blob in blobs.values()))
    files, position = {}, 0
    for path in blobs:  # each is "ID blob SIZE\n", the content, "\n"
        start = stream.index(b"\n", position) + 1
        end = start + int(stream[position:start].split()[-1])
        files[path], position = stream[start:end], end + 1
    return files


def git(folder: Path, *arguments: str, stdin: str = "") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, input=stdin.encode(), capture_output=True)
    except OSError as error:
        raise HarnessError(f"cannot run git: {error.strerror}; install it, or name two folders") from None
    if done.returncode:
        raise HarnessError("git: " + " ".join(done.stderr.decode(errors="replace").split()))
    return done.stdout
