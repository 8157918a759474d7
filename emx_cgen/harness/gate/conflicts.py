"""`conformance resolve`: merge two versions of the expectations case by case, where git could not line by line."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from emx_cgen.errors import HarnessError
from emx_cgen.files import locked, write_files
from emx_cgen.harness.publishing import matrix
from emx_cgen.harness.records import store
from emx_cgen.harness.records.entries import Entry
from emx_cgen.harness.records.expectations import Column, Expectations
from emx_cgen.harness.records.revisions import git, read_blobs

_STAGES = "123"  # as git's index numbers the common ancestor, our side and theirs


def resolve(folder: Path) -> tuple[list[Path], list[str]]:
    """Write and stage the merged files and their matrix. Returns those, and the cases that both sides changed."""
    if not folder.is_dir():
        raise HarnessError(f"{folder} is not a folder", "name the expectations with --expectations")
    with locked(folder):
        stages = _conflicts(folder)
        conflicted = set().union(*stages)
        clean = {path: data for path, data in store.read_folder(folder).items() if path not in conflicted}
        base, ours, theirs = (store.parse(clean | stage, f"{folder}/") for stage in stages)
        disputed: list[str] = []
        merged: Expectations = _merge(base, ours, theirs, "", disputed)
        merged.unrecorded = {
            name: group for name, group in merged.unrecorded.items() if name not in merged.main.entries
        }
        before, after = store.render(ours), store.render(merged)
        paths = conflicted | {path for path in {*before, *after} if before.get(path) != after.get(path)}
        changes = {folder / path: after.get(path) for path in sorted(paths)}
        path, text = matrix.path_for(folder), matrix.render(merged)
        if not matrix.is_current(path, text) or git(folder, "ls-files", "--unmerged", "--", str(path)):
            changes[path] = text
        write_files(changes)
        if changes:
            git(folder, "update-index", "--add", "--remove", "--", *(str(path.resolve()) for path in changes))
    return list(changes), sorted(set(disputed))


def _conflicts(folder: Path) -> list[dict[str, bytes]]:
    """The conflicted files in each stage."""
    blobs: dict[str, dict[str, str]] = {stage: {} for stage in _STAGES}
    for line in git(folder, "ls-files", "--unmerged", "-z").decode(errors="replace").split("\0")[:-1]:
        details, _, path = line.partition("\t")
        _, blob, stage = details.split()
        if store.is_expectation_file(path):
            blobs[stage][path] = blob
    return [read_blobs(folder, blobs[stage]) for stage in _STAGES]


def _merge(base: Any, ours: Any, theirs: Any, name: str, disputed: list[str]) -> Any:
    """Merges each side's changes, where None stands for what is absent."""
    if ours == theirs or theirs == base:
        return ours
    if ours == base:
        return theirs
    if ours is None or theirs is None:
        disputed.append(name)
        return ours or theirs
    if isinstance(ours, Expectations | Column):
        base = base or type(ours)()
        members = {key.name: [getattr(side, key.name) for side in (base, ours, theirs)] for key in fields(ours)}
        return replace(ours, **{key: _merge(b, o, t, key, disputed) for key, (b, o, t) in members.items()})
    if isinstance(ours, dict):
        base = base or {}
        merged = {
            key: _merge(base.get(key), ours.get(key), theirs.get(key), str(key), disputed) for key in ours | theirs
        }
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(ours, set):
        return (ours & theirs) | ((ours | theirs) - base)
    if isinstance(ours, Entry):
        return _merge_entries(base, ours, theirs, name, disputed)
    if name in ("subject", "onnx", "options", "max_opset"):
        raise HarnessError(
            f"both sides changed the {name}, to {ours} and to {theirs}", "take one side, and record again"
        )
    disputed.append(name)
    return ours


def _merge_entries(base: Entry | None, ours: Entry, theirs: Entry, name: str, disputed: list[str]) -> Entry:
    """Where both changed one verdict, the better stays: if it no longer holds, a run says so and the gate asks why."""
    nodes = {*ours.nodes, *theirs.nodes}
    if base and nodes and len({(side.fingerprint, side.widened) for side in (base, ours, theirs)}) == 1:
        clashes: list[str] = []
        verdicts = {node: [_verdict(side.node(node)) for side in (base, ours, theirs)] for node in nodes}
        merged = {node: _merge(b, o, t, name, clashes) for node, (b, o, t) in verdicts.items()}
        if not clashes:
            return ours.with_nodes(merged)
    disputed.append(name)
    return min(ours, theirs, key=lambda entry: (entry.severity, entry.ulp))


def _verdict(node: Entry) -> Entry:
    return Entry(node.status, node.stage, node.reason, node.link, node.allows, accepted=node.accepted)
