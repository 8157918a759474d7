"""Expectations as they were at a git revision."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from emx_cgen.errors import HarnessError
from emx_cgen.harness.records import store
from emx_cgen.harness.records.expectations import Expectations


def is_folder(source: str | None, folder: Path) -> bool:
    """A name that is both means the revision, so that no new folder can stand in for a branch. `./NAME` is a folder."""
    if not (source and Path(source).is_dir()):
        return False
    with suppress(HarnessError):
        return not commit_of(source, folder)
    return True


def load_folder_or_revision(source: str, folder: Path) -> Expectations:
    """The expectations in the folder `source`, or else those that `folder` held at the revision `source`."""
    if is_folder(source, folder):
        files = store.read_folder(Path(source))
        if not files and any(not path.name.startswith(".") for path in Path(source).iterdir()):
            # Most likely a checkout given in place of its expectations; as a base it would hide every regression.
            raise HarnessError(f"{source} holds no expectation files", "name the folder that does")
        return store.parse(files, f"{Path(source)}/")
    return store.parse(read_revision(source, folder), f"{source}:{folder}/")


def merge_base(base: str, head: str | None, folder: Path) -> str:
    """Finds where `head`, or else the working tree, left the revision `base`.

    What `base` gained since is no change of ours. Folders have no history, and a `head` that is older than `base` is
    compared with `base` itself.
    """
    if any(is_folder(source, folder) for source in (base, head)):
        return base
    try:
        fork = git(existing_folder(folder), "merge-base", "--end-of-options", base, head or "HEAD").decode().strip()
        return base if head and fork == commit_of(head, folder) else fork
    except HarnessError:
        if _is_cut_off(base, folder):
            raise HarnessError(
                f"this clone is too shallow to tell where the branch left {base}, whose later fixes would look like "
                "regressions here",
                "fetch the history: git fetch --unshallow",
            ) from None
        return base  # the histories are unrelated, or reading `base` will report the cause


def _is_cut_off(base: str, folder: Path) -> bool:
    with suppress(HarnessError):
        commit_of(base, folder)
        return git(existing_folder(folder), "rev-parse", "--is-shallow-repository").strip() == b"true"
    return False


def usual_base(folder: Path) -> str | None:
    """Finds where this branch left the main one, or else the last commit. Returns None outside a repository."""
    for name in ("origin/HEAD", "origin/main", "main", "origin/master", "master", "HEAD"):
        try:
            commit_of(name, folder)
        except HarnessError:
            continue
        return merge_base(name, None, folder)
    return None


def existing_folder(folder: Path) -> Path:
    folder = folder.resolve()
    return next(path for path in (folder, *folder.parents) if path.is_dir())


def commit_of(revision: str, folder: Path) -> str:
    arguments = "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
    return git(existing_folder(folder), *arguments).decode().strip()


def read_revision(revision: str, folder: Path) -> dict[str, bytes]:
    """A revision from before the folder existed has no files."""
    folder = folder.resolve()
    inside = existing_folder(folder)
    prefix = "" if inside == folder else f"{folder.relative_to(inside).as_posix()}/"
    try:
        commit = commit_of(revision, folder)
    except HarnessError as error:
        raise HarnessError(
            f"{revision!r} is neither a folder nor a git revision ({error})", "check the name, or fetch it"
        ) from None
    blobs = {}
    for line in git(inside, "ls-tree", "-r", "-z", commit, "--", prefix or ".").split(b"\0")[:-1]:
        details, _, path = line.decode(errors="replace").partition("\t")
        if store.is_expectation_file(path.removeprefix(prefix)):
            blobs[path.removeprefix(prefix)] = details.split()[2]
    return read_blobs(inside, blobs)


def read_blobs(inside: Path, blobs: Mapping[str, str]) -> dict[str, bytes]:
    """The content of each path, given the ID of its blob."""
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
        raise HarnessError(f"cannot run git: {error.strerror}", "install it, or name two folders") from None
    if done.returncode:
        raise HarnessError("git: " + " ".join(done.stderr.decode(errors="replace").split()))
    return done.stdout
