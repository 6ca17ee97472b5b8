"""A sandbox provider for the OpenAI Agents SDK's `SandboxAgent`.

What the agent does is a call, and an edit is shown as a diff. Its manifest is the host's own, and is uploaded.
"""

import contextlib
import io
import shlex
import tarfile
import time
import uuid
from pathlib import Path
from typing import Any, Literal

from agents.sandbox.errors import ExecTimeoutError, WorkspaceReadNotFoundError
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.pty_types import PtyExecUpdate, resolve_pty_write_yield_time_ms
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User

from .adapting import exit_code, finished, program_call, removal
from .api import PathInfo
from .client import Session, Tollgate
from .transport import TollgateError

Account = str | User | None


class TollgateSandboxState(SandboxSessionState):
    type: Literal["tollgate"] = "tollgate"
    tollgate_session: str


class TollgateSandbox(BaseSandboxSession):
    """One run's use of a session, which is one turn."""

    def __init__(self, session: Session, state: TollgateSandboxState) -> None:
        self.state = state
        self.session = session
        self._turn_id = f"run-{uuid.uuid4().hex[:8]}"
        self._terminals: set[int] = set()
        self._upload: dict[str, tuple[tarfile.TarInfo, bytes]] | None = None
        """While the manifest is being applied: its files and folders that have yet to be sent."""

    async def _start_workspace(self) -> None:
        self._upload = {}
        try:
            await super()._start_workspace()
            await self._send_upload()
        finally:
            self._upload = None

    def _add_to_upload(self, path: Path, content: bytes | None) -> bool:
        root = self._workspace_root_path()
        if self._upload is None or not path.is_relative_to(root):
            return False
        entry = tarfile.TarInfo(path.relative_to(root).as_posix())
        entry.type, entry.mode = (tarfile.DIRTYPE, 0o755) if content is None else (tarfile.REGTYPE, 0o644)
        entry.size, entry.mtime = len(content or b""), int(time.time())
        if path != root:
            self._upload.setdefault(path.as_posix(), (entry, content or b""))
        return True

    async def _send_upload(self) -> None:
        if self._upload:
            entries, self._upload = list(self._upload.values()), {}
            await self.session.upload(_tar(entries))

    async def _call(self, item: dict[str, Any]) -> Any:
        await self._send_upload()
        return await finished(self.session, item, self._turn_id)

    async def _change(self, item: dict[str, Any]) -> None:
        answer = (await self._call(item))["item"]
        if exit_code(answer):
            raise OSError(answer["output"])

    async def _stat(self, path: Path | str) -> PathInfo | None:
        await self._send_upload()
        try:
            return await self.session.stat(self.normalize_path(path).as_posix())
        except TollgateError as error:
            if error.status != 404:
                raise
            return None

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        words = [str(word) for word in command]
        match words:
            case ["chmod", mode, path] if self._upload and path in self._upload and mode.isdecimal():
                self._upload[path][0].mode = int(mode, 8)
                return ExecResult(stdout=b"", stderr=b"", exit_code=0)
            case [shell, "-lc", script]:
                # A login shell would reset the session's PATH.
                words = [shell, "-c", script]
        call = await self._call(program_call("shell", command=words, timeout_ms=_milliseconds(timeout)))
        result = call["result"] or {}
        if result.get("outcome") == "timed_out":
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        stdout, stderr = result.get("stdout", ""), result.get("stderr", call["item"]["output"])
        return ExecResult(stdout=stdout.encode(), stderr=stderr.encode(), exit_code=exit_code(call["item"]))

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: Account = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        _refuse(user)
        script = str(command[0]) if shell and len(command) == 1 else shlex.join(map(str, command))
        program = shell[0] if isinstance(shell, list) else None
        limits = {"yield_time_ms": _milliseconds(yield_time_s), "max_output_tokens": max_output_tokens}
        return await self._update(program_call("exec_command", cmd=script, shell=program, tty=tty, **limits))

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        wait = resolve_pty_write_yield_time_ms(yield_time_ms=_milliseconds(yield_time_s) or 0, input_empty=not chars)
        limits = {"yield_time_ms": wait, "max_output_tokens": max_output_tokens}
        return await self._update(program_call("write_stdin", session_id=session_id, chars=chars, **limits))

    async def _update(self, item: dict[str, Any]) -> PtyExecUpdate:
        answer = (await self._call(item))["item"]
        if terminal := answer.get("session_id"):
            self._terminals.add(terminal)
        code = None if terminal else exit_code(answer)
        output = answer["output"].encode()
        return PtyExecUpdate(process_id=terminal, output=output, exit_code=code, original_token_count=None)

    async def pty_terminate_all(self) -> None:
        while self._terminals:
            # One that ended long ago has been forgotten.
            with contextlib.suppress(TollgateError):
                await self.session.kill_terminal(self._terminals.pop())

    async def read(self, path: Path, *, user: Account = None) -> io.IOBase:
        _refuse(user)
        await self._send_upload()
        try:
            return io.BytesIO(await self.session.read_in_sandbox(self.normalize_path(path).as_posix()))
        except TollgateError as error:
            if error.status == 404:
                raise WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise

    async def write(self, path: Path, data: io.IOBase, *, user: Account = None) -> None:
        _refuse(user)
        path, content = self.normalize_path(path, for_write=True), data.read()
        content = content.encode() if isinstance(content, str) else bytes(content)
        if self._add_to_upload(path, content):
            return
        try:
            text = content.decode()
        except UnicodeDecodeError:
            # A model's tools write only text, so these bytes are the host's.
            await self.session.write_file(path.relative_to(self._workspace_root_path()).as_posix(), content)
        else:
            await self._change(program_call("write", file_path=path.as_posix(), content=text))

    async def _write_new_file(
        self, path: Path, data: io.IOBase, *, user: Account = None, owner_only: bool = False
    ) -> None:
        if await self._stat(path):
            raise FileExistsError(path)
        await super()._write_new_file(path, data, user=user, owner_only=owner_only)

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: Account = None) -> None:
        path = self.normalize_path(path, for_write=True)
        if self._add_to_upload(path, None):
            return
        found = await self._stat(path)
        if not (parents and found and found["kind"] == "folder"):
            await super().mkdir(path, parents=parents, user=user)

    async def rm(self, path: Path | str, *, recursive: bool = False, user: Account = None) -> None:
        found = await self._stat(path)
        if recursive or user or not found or found["kind"] == "folder":
            return await super().rm(path, recursive=recursive, user=user)
        await self._change(removal(self.normalize_path(path, for_write=True).as_posix(), is_folder=False))

    async def same_file(
        self, left: Path | str, right: Path | str, *, follow_symlinks: bool = True, user: Account = None
    ) -> bool:
        if not (await self._stat(left) and await self._stat(right)):
            return False
        return await super().same_file(left, right, follow_symlinks=follow_symlinks, user=user)

    async def running(self) -> bool:
        return await _exists(self.session)

    async def persist_workspace(self) -> io.IOBase:
        skipped, entries = self._persist_workspace_skip_relpaths(), []
        with tarfile.open(fileobj=io.BytesIO(await self.session.download())) as archive:
            for entry in archive:
                if not any(Path(entry.name).is_relative_to(path) for path in skipped):
                    content = archive.extractfile(entry) if entry.isfile() else None
                    entries.append((entry, content.read() if content else b""))
        return io.BytesIO(_tar(entries))

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self.session.upload(data.read())

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        """A session keeps its files, and they are no older than the SDK's copy."""
        return is_running


class TollgateSandboxClient(BaseSandboxClient[None]):
    """For `SandboxRunConfig(client=...)`.

    Given a session, each run is a turn in it, and the session stays yours. Given a connection, each run has a session
    of its own, which is made with `settings` and deleted when the SDK is done with it.
    """

    backend_id = "tollgate"
    supports_default_options = True

    def __init__(self, source: Session | Tollgate, **settings: Any) -> None:
        if settings and isinstance(source, Session):
            raise TypeError("settings are for new sessions: give a Tollgate with them, not a Session")
        self._source = source
        self._settings = settings

    async def _open(self, manifest: Manifest) -> Session:
        variables = await manifest.environment.resolve()
        if isinstance(self._source, Tollgate):
            env = {**self._settings.get("env", {}), **variables}
            return await self._source.create_session(**{**self._settings, "env": env})
        if variables:
            raise ValueError("a session's variables are set when it is made: give them to create_session as env")
        return self._source

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        session, id = await self._open(manifest), uuid.uuid4()
        state = TollgateSandboxState(
            session_id=id,
            tollgate_session=session.id,
            manifest=manifest.model_copy(update={"root": (await session.info())["cwd"]}),
            # A session that stays needs no copy.
            snapshot=resolve_snapshot(None if session is self._source else snapshot, str(id)),
        )
        return self._wrap_session(TollgateSandbox(session, state))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, TollgateSandboxState):
            raise TypeError(f"this is the state of a sandbox of the type {state.type}")
        source = self._source
        session = source if isinstance(source, Session) else source.session(state.tollgate_session)
        is_kept = session.id == state.tollgate_session and await _exists(session)
        if not is_kept:
            session = await self._open(state.manifest)
            state.tollgate_session, state.workspace_root_ready = session.id, False
        sandbox = TollgateSandbox(session, state)
        sandbox._set_start_state_preserved(is_kept)
        return self._wrap_session(sandbox)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if isinstance(self._source, Tollgate) and isinstance(session.state, TollgateSandboxState):
            own = self._source.session(session.state.tollgate_session)
            if await _exists(own):
                await own.delete()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, TollgateSandboxState)


async def _exists(session: Session) -> bool:
    try:
        await session.info()
    except TollgateError as error:
        if error.status != 404:
            raise
        return False
    return True


def _tar(entries: list[tuple[tarfile.TarInfo, bytes]]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for entry, content in entries:
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _refuse(user: Account) -> None:
    if user is not None:
        raise ValueError("a Tollgate session has one user, so run_as is not supported")
