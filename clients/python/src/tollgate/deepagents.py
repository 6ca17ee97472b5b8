"""A backend for deepagents. Its file operations are Tollgate's file tools, so a reviewer sees diffs."""

import base64
import mimetypes
import posixpath
import re
from datetime import datetime, timezone
from typing import Any

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    GlobResult,
    GrepMatch,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)

from .adapting import exit_code, program_call, removal
from .sync import Session
from .transport import TollgateError

_OWN_FOLDERS = ("/large_tool_results", "/conversation_history")
"""Where deepagents puts what does not fit a conversation. A session may not write there, so they are kept in /tmp."""
_MOST_PATHS = 1000
_MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class TollgateBackend(SandboxBackendProtocol):
    """For `create_deep_agent(backend=...)`. Set `turn_id` anew for each message from the user."""

    def __init__(self, session: Session, *, turn_id: str | None = None) -> None:
        if not isinstance(session, Session):
            raise TypeError("deepagents needs a session of tollgate.sync")
        self.session = session
        self.turn_id = turn_id
        self._cwd = session.info()["cwd"]

    @property
    def id(self) -> str:
        return self.session.id

    def _inside(self, path: str) -> str:
        is_own = any(f"{path}/".startswith(f"{folder}/") for folder in _OWN_FOLDERS)
        return f"/tmp{path}" if is_own else posixpath.join(self._cwd, path)

    def _searched(self, path: str | None) -> str:
        """To deepagents, `/` is the top of the agent's own files."""
        return self._cwd if path in (None, "", "/") else self._inside(str(path))

    def _call(self, item: dict[str, Any]) -> Any:
        return self.session.call(item, turn_id=self.turn_id)["item"]

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        answer = self._call(program_call("shell_command", command=command, timeout_ms=timeout and timeout * 1000))
        return ExecuteResponse(answer["output"], exit_code(answer))

    def ls(self, path: str) -> LsResult:
        try:
            entries = self.session.stat(self._inside(path), depth=1)["entries"]
        except TollgateError as error:
            return LsResult(error=error.detail)
        return LsResult(entries=[_described(entry) for entry in entries])

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        if mimetypes.guess_type(file_path)[0] in _MEDIA:
            [file] = self.download_files([file_path])
            if file.content is None:
                return ReadResult(error=f"{file_path}: {file.error}")
            return ReadResult(file_data={"content": base64.b64encode(file.content).decode(), "encoding": "base64"})
        if limit <= 0:
            return ReadResult(file_data={"content": "", "encoding": "utf-8"}, no_lines_requested=True)
        first = max(offset, 0) + 1
        answer = self._call(program_call("read", file_path=self._inside(file_path), offset=first, limit=limit))
        output = answer["output"]
        lines = re.findall(r"^ *\d+\t(.*)$", output, re.MULTILINE)
        if not lines and output.startswith("[The file is empty"):
            return ReadResult(file_data={"content": "", "encoding": "utf-8"})
        if not lines or not answer["success"]:
            return ReadResult(error=output)
        last, has_more = first + len(lines) - 1, "\n[Cut short at line " in output
        return ReadResult(
            file_data={"content": "\n".join(lines), "encoding": "utf-8"},
            start_line=first,
            end_line=last,
            total_lines=None if has_more else last,
            next_offset=last if has_more else None,
        )

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        ignore_case: bool = False,
    ) -> GrepResult:
        literal = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", pattern)
        options = {"output_mode": "content", "head_limit": max_count or 0, "-i": ignore_case}
        answer = self._call(program_call("grep", pattern=literal, path=self._searched(path), glob=glob, **options))
        if not answer["success"]:
            return GrepResult(error=answer["output"])
        found = re.findall(r"^(.+?):(\d+):(.*)$", answer["output"], re.MULTILINE)
        matches = [GrepMatch(path=self._inside(name), line=int(line), text=text) for name, line, text in found]
        return GrepResult(matches=matches, truncated=bool(found) and answer["output"].count("\n") >= len(found))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        root = self._searched(path)
        if pattern.startswith("/") and not pattern.startswith(f"{root}/"):
            # To deepagents, a leading slash ties the pattern to the folder that is searched.
            pattern = f".{pattern}"
        call = self.session.call(
            program_call("glob", pattern=pattern, path=root, limit=_MOST_PATHS), turn_id=self.turn_id
        )
        answer: Any = call["item"]
        if not answer["success"]:
            return GlobResult(error=answer["output"])
        listed = (call["result"] or {})["text"]
        names = [] if listed == "No files found" else listed.split("\n")
        matches = [FileInfo(path=self._inside(name), is_dir=False) for name in names]
        return GlobResult(matches=matches, truncated=answer["output"] != listed)

    def write(self, file_path: str, content: str) -> WriteResult:
        answer = self._call(program_call("write", file_path=self._inside(file_path), content=content))
        return WriteResult(path=file_path) if answer["success"] else WriteResult(error=answer["output"])

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        strings = {"old_string": old_string, "new_string": new_string}
        answer = self._call(program_call("edit", file_path=self._inside(file_path), replace_all=replace_all, **strings))
        if not answer["success"]:
            return EditResult(error=answer["output"])
        count = re.match(r"Occurrences replaced: (\d+)", answer["output"])
        return EditResult(path=file_path, occurrences=int(count[1]) if count else 1)

    def delete(self, file_path: str) -> DeleteResult:
        path = self._inside(file_path)
        try:
            found = self.session.stat(path)
        except TollgateError as error:
            return DeleteResult(error=error.detail)
        answer = self._call(removal(path, is_folder=found["kind"] == "folder"))
        return DeleteResult(error=answer["output"]) if exit_code(answer) else DeleteResult(path=file_path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [FileUploadResponse(path, self._upload(path, content)) for path, content in files]

    def _upload(self, path: str, content: bytes) -> str | None:
        """Gives the error, if any. Only a call can write outside the workspace."""
        try:
            if not self._inside(path).startswith(f"{self._cwd}/"):
                return self.write(path, content.decode()).error
            self.session.write_file(posixpath.relpath(self._inside(path), self._cwd), content)
        except UnicodeDecodeError:
            return "invalid_path"
        except TollgateError as error:
            return _cause(error)
        return None

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, self.session.read_in_sandbox(self._inside(path)))
        except TollgateError as error:
            return FileDownloadResponse(path, error=_cause(error))


def _described(entry: Any) -> FileInfo:
    is_dir = entry["kind"] == "folder"
    modified = datetime.fromtimestamp(entry["modified_ms"] / 1000, timezone.utc).isoformat()
    return FileInfo(path=entry["path"] + "/" * is_dir, is_dir=is_dir, size=entry["size"], modified_at=modified)


def _cause(error: TollgateError) -> str:
    return {404: "file_not_found", 403: "permission_denied"}.get(error.status or 0, error.detail)
