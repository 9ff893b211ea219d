"""Running a pass in another process, which it may crash or hang."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from folder.ir.errors import FolderError
from folder.ops import registry
from folder.ops.op import Op
from folder.testing import pass_worker

_SHOWN_LINES = 12
_SIGNALS = {-each.value: each.name for each in signal.Signals}


class Failure(NamedTuple):
    kind: str
    """It ends the sentence "The pass ...". Shrinking keeps to one kind."""
    detail: str
    feeds: Sequence[Mapping[str, Any]] = ()
    """Those that show it, if not all do."""


HANGS = "hangs"


class _Registration(NamedTuple):
    """Unpickling it registers the op."""

    op: Op

    def __reduce__(self) -> tuple[Any, ...]:
        return registry.register, (self.op,)


def pickled(ops: Iterable[Op], *others: object) -> bytes:
    """A list that ends with `others`. Loading it registers `ops`."""
    with ExitStack() as stack:
        for module in _unimportable_modules():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            data: bytes = cloudpickle.dumps([*map(_Registration, ops), *others])
        except (pickle.PicklingError, TypeError) as error:
            raise FolderError(f"the pass cannot be sent to another process: {error}") from None
    return data


def is_importable(module: str) -> bool:
    """Whether another process would find it. pytest can load test files that it would not."""
    package = module.partition(".")[0]
    return package != "__main__" and any(each.find_spec(package, None) for each in sys.meta_path)


def _unimportable_modules() -> Iterator[ModuleType]:
    modules = {
        name: module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and module.__name__ == name and "__file__" in vars(module)
    }
    packages = {name.partition(".")[0] for name in modules}
    missing = {name for name in packages if not is_importable(name)}
    return (module for name, module in modules.items() if name.partition(".")[0] in missing)


class IsolatedPass:
    """Its process starts when it is first needed, and again after a crash or a hang."""

    def __init__(self, transform: Callable[..., Any], ops: Iterable[Op], timeout: float) -> None:
        self._pickled, self._timeout = pickled(ops, transform), timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def __call__(self, model: Any, *others: Any) -> bytes | Failure:
        """The result, serialised."""
        if self._process is None:
            self._start()
        answer = self._ask(pickle.dumps((model, *others)), self._timeout)
        if isinstance(answer, Failure):
            return answer
        kind, wanted = answer[0], type(model).__name__
        if kind != wanted:
            raise FolderError(f"the pass returned a {kind}; it must return a {wanted}, or None")
        return bytes(answer[1])

    def close(self) -> None:
        self._process = None
        with suppress(OSError):  # A dead process takes no more of its input.
            self._resources.close()

    def _start(self) -> None:
        enter = self._resources.enter_context
        self._log = enter(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        self._process = enter(
            subprocess.Popen(
                [sys.executable, "-P", pass_worker.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        )
        self._resources.callback(self._process.kill)
        if failure := self._ask(self._pickled):
            raise FolderError(f"the pass cannot be loaded in another process:\n{failure.detail}")

    def _ask(self, *request: Any) -> Any:
        process: Any = self._process
        self._log.truncate(0)
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            return self._death(process.wait())
        if error is None:
            return result
        return Failure(f"raises {error[0]}", "\n".join(error[1].splitlines()[-_SHOWN_LINES:]))

    def _death(self, status: int) -> Failure:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        self.close()
        lines = [
            line
            for line in lines
            if line and pass_worker.__file__ not in line and not line.startswith("Extension mod")
        ]
        dumps = [at for at, line in enumerate(lines) if line.startswith(("Timeout (", "Fatal Py"))]
        # Native code often prints its reason just before faulthandler's traceback.
        shown = lines[max(dumps[-1] - 2, 0) :][:_SHOWN_LINES] if dumps else lines[-_SHOWN_LINES:]
        if dumps and lines[dumps[-1]].startswith("Timeout"):
            return Failure(HANGS, "\n".join(shown))
        cause = _SIGNALS.get(status, f"status {status}")
        return Failure(f"crashes its process with {cause}", "\n".join(shown))
