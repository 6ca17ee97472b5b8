"""An asynchronous client for Tollgate. `tollgate.sync` is the same without an event loop."""

from .client import Session, Tollgate
from .transport import TollgateError
from .types import Approval, Call, Erasure, Team

__all__ = ["Approval", "Call", "Erasure", "Session", "Team", "Tollgate", "TollgateError"]
