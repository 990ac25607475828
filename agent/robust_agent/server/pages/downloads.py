"""The one-file report, and the evidence pack."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from robust_agent.core.times import to_datetime
from robust_agent.evidence.export import AlteredLedger, export_pack
from robust_agent.render.html import as_html
from robust_agent.sections.report import Report
from robust_agent.server.pages.visit import HEADERS, Visit


def report(visit: Visit) -> Response:
    (since, until), models = visit.window, {}
    for name in [visit.name] if visit.name else visit.site.agent.config.models:
        with replace(visit, links=visit.links.of_model(name)).reading() as stored:
            models[name] = stored.report(since, until)
    page = as_html(Report(since=to_datetime(since), until=to_datetime(until), models=models))
    return file(page.encode(), f"{visit.name or 'models'}-{to_datetime(until):%Y-%m-%d}.html", "text/html")


def pack(visit: Visit) -> Response:
    """It is sealed in the ledger. Its name holds the head hash that vouches for it."""
    with visit.reading():  # Refuses a model that is unknown, or another agent's.
        pass
    with TemporaryDirectory() as folder:
        path = Path(folder, "pack.zip")
        try:
            exported = export_pack(visit.site.agent, path, visit.form.get("since", "90d"), visit.name)
        except AlteredLedger as problem:
            raise HTTPException(409, f"no pack was made, because the ledger is altered: {problem}") from None
        return file(path.read_bytes(), f"{visit.name}-{exported.head}.zip", "application/zip")


def file(data: bytes, name: str, media_type: str) -> Response:
    disposition = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return Response(data, headers=HEADERS | disposition, media_type=media_type)
