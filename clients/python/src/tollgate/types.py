"""What the client takes, and the documents that most programs need. `tollgate.api` has all of the API's."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, runtime_checkable

from .api import Approval, Call, Erasure, NodeReload, Reload, Team
from .api import DecisionName as Decision

__all__ = [
    "Approval",
    "Call",
    "Decision",
    "Dialect",
    "Erasure",
    "Item",
    "NodeReload",
    "Reload",
    "SdkObject",
    "Team",
]

Dialect = Literal["responses", "chat", "anthropic", "mcp"]


@runtime_checkable
class SdkObject(Protocol):
    """What the OpenAI and Anthropic SDKs return."""

    def to_dict(self) -> dict[str, Any]: ...


Item = Mapping[str, Any] | SdkObject
