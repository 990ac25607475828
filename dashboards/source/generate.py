"""Every dashboard's JSON."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.source import drift, evidence, fleet, health, performance

FOLDER = Path(__file__).parent.parent


def documents() -> dict[str, str]:
    """By file name."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    built = (page.dashboard() for page in (fleet, performance, drift, evidence, health))
    return {f"{str(board.uid).removeprefix('robust-')}.json": encoder.encode(board) + "\n" for board in built}
