"""Which code a run judged, so that the gate can refuse the results of other code."""

import hashlib
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from emx_cgen.errors import HarnessError
from emx_cgen.harness.records.revisions import commit_of, existing_folder, git


@dataclass(frozen=True)
class Source:
    commit: str = ""  # empty outside a repository
    edited: dict[str, str] = field(default_factory=dict)  # a digest of each tracked file that differs from the commit
    untracked: list[str] = field(default_factory=list)  # files and folders, which a later commit may add


def current_source(folder: Path) -> Source:
    try:
        root, commit = _root(folder), commit_of("HEAD", folder)
        untracked = _paths(root, "ls-files", "-z", "--others", "--exclude-standard", "--directory")
        return Source(commit, {path: _digest(root / path) for path in _differing(root, commit)}, untracked)
    except HarnessError:
        return Source()


def mismatch(source: Source, folder: Path, revision: str | None, ignored: Collection[Path]) -> str:
    """How `revision`, or else the working tree, differs from what ran; "" if it does not, or if that is unknown.

    Files are compared, not commits, so results stay good when the code that they judged is committed afterwards.
    """
    try:
        root = _root(folder)
    except HarnessError:
        return ""
    if not source.commit:
        return ""
    try:
        commit = commit_of(source.commit, folder)
    except HarnessError:
        return f"they are of commit {source.commit[:10]}, which this repository lacks"
    if revision is None or commit_of(revision, folder) == commit_of("HEAD", folder):
        now = {path: _digest(root / path) for path in _differing(root, commit)}
    else:
        now = dict.fromkeys(_differing(root, commit, commit_of(revision, folder)), "")
    known = [path.resolve() for path in ignored] + [root / path for path in source.untracked]
    paths = sorted(
        path
        for path in now.keys() | source.edited.keys()
        if now.get(path) != source.edited.get(path) and not any(map((root / path).is_relative_to, known))
    )
    more = f" and {len(paths) - 1} more file(s)" if len(paths) > 1 else ""
    return f"they are of other code: {paths[0]}{more} changed since that run of {commit[:10]}" if paths else ""


def _root(folder: Path) -> Path:
    return Path(os.fsdecode(git(existing_folder(folder), "rev-parse", "--show-toplevel")).rstrip("\n")).resolve()


def _paths(root: Path, *arguments: str) -> list[str]:
    return git(root, *arguments).decode(errors="replace").split("\0")[:-1]


def _differing(root: Path, *commits: str) -> list[str]:
    options = "--name-only", "-z", "--no-renames", "--ignore-submodules=dirty"
    return [path for path in _paths(root, "diff", *options, *commits, "--") if not path.endswith(".pyc")]


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12] if path.is_file() else "no file"
