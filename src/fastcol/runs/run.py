"""`fastcol.start_run`."""

import atexit
import getpass
import logging
import math
import operator
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from fastcol import limits
from fastcol.client.http import TIMEOUT_S, Denied
from fastcol.errors import BadInput, Unavailable
from fastcol.runs import _sigterm, correction, exits, gpus, launch, provenance
from fastcol.runs.messages import ID_RULE, LAST_STEP, Message, Worker, is_id, is_name
from fastcol.runs.settings import Settings, post
from fastcol.runs.uploader import SPOOLING_S, Uploader

if TYPE_CHECKING:
    from fastcol.runs.checkpoints import Backlog

log = logging.getLogger("fastcol")

FINISH_S = 10
TERMINATED_S = 3
GREETING_S = 20

_begun: Counter[str] = Counter()  # runs by name: workers that begin their second agree on its id
_open: set["Run"] = set()
_watching = threading.Lock()


def start_run(
    name: str,
    config: object = None,
    *,
    id: str | None = None,
    url: str | None = None,
    offline: bool | None = None,
    per_worker: bool | Iterable[str] = False,
    save_diff: bool = False,
    flops_per_step: float | None = None,
    peak_flops: float | None = None,
    rank: int | None = None,
    workers: int | None = None,
) -> "Run":
    """Begins a training run, or resumes the one with this `id`. It does not wait for the server.

    `per_worker` names the metrics of which each worker's own values are kept, with wildcards.
    `flops_per_step`, of all workers together, gives the MFU; `peak_flops` is one GPU's, where its
    model is not known. `rank` and `workers` are for launchers that do not tell them.
    """
    if not is_name(name):
        raise BadInput(f"a run's name has 1 to {limits.NAME_CHARS} printable characters")
    id = os.environ.get("FASTCOL_RUN_ID") or None if id is None else id
    if id is not None and not is_id(id):
        raise BadInput(f"a run's id has {ID_RULE}, unlike {id!r}")
    launched = launch.find(os.environ, _whole("rank", rank), _whole("workers", workers))
    if not launched.rank < launched.workers <= limits.RUN_WORKERS or workers == 0:
        raise BadInput(
            f"rank {launched.rank} must be below the number of workers, which is from 1 to "
            f"{limits.RUN_WORKERS:,}"
        )
    about = {
        "config": provenance.flat_config(config),
        "command": provenance.command(),
        "python": sys.version.split()[0],
        "flops_per_step": _positive("flops_per_step", flops_per_step),
        "peak_flops": _positive("peak_flops", peak_flops),
    }
    settings = Settings.from_environment()
    settings = settings._replace(url=url or settings.url)
    if offline is None:
        offline = os.environ.get("FASTCOL_OFFLINE", "").lower() in ("1", "true", "yes")
    if isinstance(per_worker, bool | str):
        per_worker = ["*"] * per_worker if isinstance(per_worker, bool) else [per_worker]

    _begun[name] += 1
    user, own = _user(), os.urandom(8).hex()
    if id is None and launched.identity is None:
        log.warning("fastcol: these workers share no job; set FASTCOL_RUN_ID to make them one run")
    id = id or launch.digest(user, name, _begun[name], launched.identity or own)
    launch_id = launch.digest(_begun[name], launched.identity, launched.restart, launched.workers)
    now, host = time.time(), socket.gethostname() or None
    worker = Worker(
        own, launch_id, launched.rank, launched.workers, now, host, launched.job, launched.cluster
    )
    template = Message(
        id, name, user, launched.account, worker, own, 0, now, "running", 0, None, [], []
    )
    run = Run(template, settings, offline, [str(pattern) for pattern in per_worker])
    run._describe(about, launched, save_diff)
    run._begin()
    return run


class Run:
    """What `start_run` gives. It is finished at the end of a `with`, or of the program."""

    def __init__(
        self, template: Message, settings: Settings, offline: bool, per_worker: list[str]
    ) -> None:
        self.id, self.rank = template.run, template.worker.rank
        self._settings, self._offline, self._per_worker = settings, offline, per_worker
        self._probes: list[threading.Thread] = []
        self._result: bool | None = None
        self._is_idle_fork = False
        self._backlog: Backlog | None = None
        self._uploader = Uploader(template, settings, offline, per_worker)

    def _begin(self) -> None:
        self._add: Callable[[Mapping[str, Any], int | None], None] = self._uploader.buffer.add
        self._uploader.start()
        _open.add(self)
        _watch_for_sigterm()
        exits.watch()
        if util := sys.modules.get("multiprocessing.util"):  # its children skip `atexit`
            util.Finalize(None, _finish_all, exitpriority=0)

    def _describe(self, about: dict[str, Any], launched: launch.Launch, save_diff: bool) -> None:
        uploader, folder, pid = self._uploader, provenance.script_folder(), os.getpid()

        def read_code() -> None:
            code = provenance.code(folder, save_diff)
            uploader.describe({**about, **code, "packages": provenance.packages()})

        def find_gpus() -> None:
            uuids = gpus.find(pid, os.environ.get("CUDA_VISIBLE_DEVICES"), launched)
            worker = uploader.template.worker._replace(gpus=uuids)
            uploader.template = uploader.template._replace(worker=worker)

        def on_values() -> None:  # by now, the program has opened its GPUs
            uploader.on_values = lambda: None
            self._start_probe(find_gpus)

        uploader.on_values = on_values
        uploader.describe(about)
        # A thousand workers must not each search a shared file system. Some log from the last.
        if launched.rank in (0, launched.workers - 1):
            self._start_probe(read_code)

    def _start_probe(self, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, name="fastcol", daemon=True)
        with suppress(RuntimeError):  # the interpreter is shutting down
            thread.start()
            self._probes.append(thread)

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Records numbers at a step, by default the one after the last. It neither waits for the
        server nor raises: what cannot be kept is dropped and counted, with a warning."""
        self._add(values, step)

    def log_artifact(
        self, path: str | os.PathLike[str], name: str | None = None, step: int | None = None
    ) -> bool:
        """Saves a file or a folder, and returns once that is durable: True if it is on the server,
        and False if a copy waits to be sent later. Otherwise it raises a FastcolError."""
        from fastcol.client import artefacts
        from fastcol.runs import checkpoints

        path, step = Path(path), _whole("step", step)
        name = artefacts.name_for(path, name)  # checked here too, since there may be no server
        if not (path.is_file() or path.is_dir()):
            raise BadInput(f"{path} is neither a file nor a folder")
        greeting, folder = self._uploader.greeting(), self._settings.folder / self.id
        why = "offline"
        if not self._offline:
            try:
                if not post(self._settings.remote(GREETING_S), [greeting]):
                    raise BadInput(f"{path} is not saved: run {self.id} has been deleted")
                artefacts.upload(self._settings.remote(TIMEOUT_S), self.id, path, name, step)
                return True
            except (Unavailable, Denied) as error:
                why = str(error)
        kept = checkpoints.keep(folder, greeting, path, name, step)
        self._backlog = self._backlog or checkpoints.Backlog(
            self._settings, self.id, self._offline, self._uploader.warn
        )
        self._backlog.add(kept)
        log.warning("fastcol: a copy of %s waits in %s (%s)", path, folder, why)
        return False

    def finish(self, failed: bool = False, timeout: float = FINISH_S) -> bool:
        """Waits up to `timeout` seconds for the server, and leaves the rest for `fastcol sync`.
        True if the server has all values and artefacts."""
        if self._result is None and not self._is_idle_fork:
            self._result, self._add = False, self._add_late
            began = time.monotonic()
            if self._uploader.buffer.step >= 0:
                self._uploader.on_values()
            for thread in self._probes:
                thread.join(max(0, began + timeout / 2 - time.monotonic()))
            left = began + timeout - time.monotonic()
            is_sent = self._uploader.finish("failed" if failed else "finished", left)
            if self._backlog:
                is_sent &= self._backlog.finish(began + timeout - time.monotonic())
            self._result = is_sent
            _open.discard(self)
        return self._result is not False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.finish(_is_failure(error))

    def _add_late(self, values: Mapping[str, Any], step: int | None) -> None:
        self._uploader.warn("late", "it is finished, so later values are not recorded")

    def _forked(self) -> None:
        """The parent's values and threads stay the parent's."""
        self._is_idle_fork, self._probes, self._add = True, [], self._add_in_fork
        self._backlog = None

    def _add_in_fork(self, values: Mapping[str, Any], step: int | None) -> None:
        self._is_idle_fork, inherited = False, self._uploader
        template = inherited.template._replace(stream=os.urandom(8).hex())
        self._uploader = Uploader(template, self._settings, self._offline, self._per_worker)
        self._uploader.buffer.step, self._uploader.buffer.times_steps = inherited.buffer.step, False
        self._begin()
        self._add(values, step)


def _whole(name: str, value: Any) -> int | None:
    with suppress(TypeError):
        if value is None or 0 <= operator.index(value) <= LAST_STEP:
            return None if value is None else operator.index(value)
    raise BadInput(f"{name} takes a whole number from 0, not {value!r}")


def _positive(name: str, value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if value is None or 0 < math.log10(float(value)) < 100:
            return None if value is None else float(value)
    raise BadInput(f"{name} takes a count of operations, such as 3.1e14, not {value!r}")


def _user() -> str | None:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return name if is_name(name := getpass.getuser()) else None
    return None


def _is_failure(error: BaseException | None) -> bool:
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def _finish_all() -> None:
    # At a prompt, the last error is not what has ended the program.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    deadline = time.monotonic() + FINISH_S
    failed = _is_failure(sys.exception() or uncaught) or exits.has_failed()
    left = [run for run in list(_open) if run._result is None and not run._is_idle_fork]
    for run in left:
        run.finish(failed, max(0, deadline - time.monotonic()))
    if not failed:
        correction.prepare([run._uploader.failure() for run in left])


def _watch_for_sigterm() -> None:
    """A program with a handler of its own, now or later, decides for itself how it ends."""
    if _watching.acquire(blocking=False):  # else another thread is at it
        with suppress(RuntimeError):  # the interpreter is shutting down
            if _sigterm.is_free():
                _sigterm.prepare()
                threading.Thread(target=_await_sigterm, name="fastcol", daemon=True).start()
                _sigterm.catch()
        _watching.release()


def _await_sigterm() -> None:
    _sigterm.wait(TERMINATED_S + SPOOLING_S)
    try:
        deadline = time.monotonic() + TERMINATED_S
        for run in list(_open):
            if not run._is_idle_fork:
                run._uploader.finish("dead", max(0, deadline - time.monotonic()))
    finally:
        _sigterm.end()


def _after_fork() -> None:
    for run in _open:
        if run._result is None:
            run._forked()
        else:  # its parent is finishing it
            run._is_idle_fork = True


atexit.register(_finish_all)
os.register_at_fork(after_in_child=_after_fork)
