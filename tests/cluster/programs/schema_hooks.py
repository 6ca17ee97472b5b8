"""Steers Schemathesis to things that exist, and keeps it from cloning or from locking itself out."""

import itertools
import json
import os
import uuid
import zlib
from typing import Any

import schemathesis

KNOWN = json.loads(os.environ["KNOWN_IDS"])
PARAMETERS = {"sessions": "session", "calls": "call", "turns": "turn", "approvals": "approval"}

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")


@schemathesis.hook
def before_call(context: object, case: Any, kwargs: object) -> None:
    # A generated URL could name anyone's host.
    workspace = case.body.get("workspace") if isinstance(case.body, dict) else None
    if isinstance(workspace, dict):
        workspace.pop("git", None)
    elif isinstance(workspace, list):
        workspace.clear()

    parameters = case.path_parameters or {}
    segments = case.path.split("/")
    if case.method.upper() == "DELETE":
        for name, value in parameters.items():
            if value in (KNOWN["session"], KNOWN["token"]) and segments[-1] == f"{{{name}}}":
                parameters[name] = str(uuid.uuid4())
    # A generated id names nothing, and would only ever see a 404. One request in four keeps its own.
    elif zlib.crc32(repr((parameters, case.query, case.body)).encode()) % 4:
        for collection, segment in itertools.pairwise(segments):
            if collection in PARAMETERS and segment.strip("{}") in parameters:
                parameters[segment.strip("{}")] = KNOWN[PARAMETERS[collection]]
