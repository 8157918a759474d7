"""`emx_cgen.load`: a compiled model that runs in the caller's process."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
import os
import pickle
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from emx_cgen.errors import CompileError, OptionError, RunError, raise_warnings
from emx_cgen.limits import LEAST_CAPACITY
from emx_cgen.options import Options
from emx_cgen.runner.binding import Binding, aligned_zeros
from emx_cgen.runner.builds import Build, is_current, provide_build
from emx_cgen.runner.contract import RoomError
from emx_cgen.runner.growth import MOST_GROWTHS, larger_extent, larger_strings
from emx_cgen.runner.loading import LoadedLibrary
from emx_cgen.runner.machines import machine_for
from emx_cgen.runner.sessions import BaseSession
from emx_cgen.runner.toolchain import BuildOptions, split_keywords
from emx_cgen.targets import find_target

if TYPE_CHECKING:
    from emx_cgen.frontend.loading import ModelSource
    from emx_cgen.report import Report


def load(model_or_path: ModelSource, *, seed: int = 0, **options: Any) -> Session:
    """Compiles for this machine, and builds through the cache. It takes the options of `compile`, `cc` and `cflags`."""
    for_compiler, for_build = split_keywords(options)
    if for_build.sanitize:
        raise OptionError("a session runs in this process, which has no sanitizer", "use emx_cgen.backend for that")
    if machine_for(target := find_target(for_compiler.target, for_compiler.profile, for_compiler.cc)).emulator:
        raise OptionError(f"a session cannot run code for {target.name}", "use emx_cgen.backend for that")
    session = Session(model_or_path, for_compiler, for_build)
    session.seed = seed
    return session


class _Loaded(Binding):
    """Each comes from a file of its own, so that no two share their weights' address or their seed."""

    def __init__(self, build: Build, options: Options) -> None:
        self.build, self.options, self._loaded = build, options, LoadedLibrary(build.image, build.is_parallel)
        super().__init__(self._loaded.functions, build.record, build.weights, checks_weights=False)

    def fork(self) -> _Loaded:
        """Returns one with the same weights and a seed of its own. Code that draws numbers is loaded anew for that."""
        other = _Loaded(self.build, self.options) if self.is_random else copy.copy(self)
        if not self.is_random:
            other.seed = ctypes.c_uint64()
        other.seed.value = self.seed.value
        return other


class Session(BaseSession):
    """When the data outgrows a capacity that was not stated, it compiles the model again with more room."""

    _binding: _Loaded

    def __init__(self, source: ModelSource, options: Options, build_options: BuildOptions) -> None:
        build = provide_build(source, options, build_options)
        raise_warnings(build.warnings)
        super().__init__(_Loaded(build, options))
        self._build_options = build_options
        self._grows_extents = options.max_extent is None and build.has_guesses
        self._grows_strings = options.string_capacity is None and build.uses_strings
        self._source: ModelSource | None = None
        if self._grows_extents or self._grows_strings:
            self._source = os.path.abspath(source) if isinstance(source, str | os.PathLike) else copy.deepcopy(source)

    def _renew_locks(self) -> None:
        super()._renew_locks()
        self._growing = threading.Lock()

    def __copy__(self) -> Session:
        """A session that goes on from here by itself, with its own state and seed. The two share their weights."""
        other = object.__new__(type(self))
        with self._turn:
            vars(other).update(vars(self), _binding=self._binding.fork())
            if self._state is not None:
                other._state = aligned_zeros(self._state.size)
                other._state[:] = self._state
        other._renew_locks()
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Session:
        return self.__copy__()

    @property
    def report(self) -> Report:
        report: Report = pickle.loads(self._binding.build.report)
        return report

    def _run(self, values: Sequence[Any]) -> list[Any]:
        if self._source is None:
            return self._binding.run(values, self._state)
        # A call that fails may already have changed these.
        seed, state = self.seed, None if self._state is None else self._state.copy()
        for _ in range(MOST_GROWTHS):
            binding = self._binding
            try:
                return binding.run(values, self._state)
            except RoomError as error:
                if self._state is not None:
                    self._state[:] = state
                with self._growing:
                    if self._binding is binding:  # or else another thread has made room
                        self._binding = self._roomier(self._source, error, values)
                        self.seed = seed
        return self._binding.run(values, self._state)

    def _roomier(self, source: ModelSource, error: RoomError, values: Sequence[Any]) -> _Loaded:
        """Raises the error where no other build would help."""
        old = self._binding
        options, contract = old.options, old.contract
        if error.is_of_extent and self._grows_extents:
            table = old.call_for(values, self._state).table
            known = max(LEAST_CAPACITY, options.max_extent or 0, *(table[guess] for guess in contract.guesses))
            options = dataclasses.replace(options, max_extent=larger_extent(known))
        elif not error.is_of_extent and self._grows_strings:
            capacity = larger_strings(contract.string_capacity, values)
            options = dataclasses.replace(options, string_capacity=capacity)
        if options in (old.options, dataclasses.replace(old.options, string_capacity=contract.string_capacity)):
            raise error
        if not is_current(old.build, source):
            raise RunError(f"{error.cause}, and the model's file has changed since it was loaded", "load it again")
        try:
            new = _Loaded(provide_build(source, options, self._build_options), options)
        except CompileError as refusal:
            raise error from refusal
        if new.build.image == old.build.image or new.contract.stream != contract.stream:
            raise error
        return new
