from robust_agent.jobs.workspace import Workspace
from robust_agent.trials.protocol import Frozen
from robust_agent.trials.sources import Source


def fingerprint(work: Workspace, protocol: Frozen) -> str:
    return ""


def source(work: Workspace, protocol: Frozen) -> Source | None:
    return None
