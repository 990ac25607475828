"""What other thresholds would have given."""

from starlette.responses import Response

from robust_agent.core.errors import UserError
from robust_agent.sections.thresholds import display
from robust_agent.sections.thresholds.sweep import sweep
from robust_agent.server.pages.visit import Visit
from robust_agent.values.problems import shown


def show(visit: Visit) -> Response:
    since, until = visit.window
    try:
        with visit.reading() as stored:
            found = sweep(stored, since, until, _asked(visit.query.get("at", "")))
    except UserError as error:
        return visit.page(
            "thresholds.html", 400 if "at" in visit.query else 200, problem=str(error), found=None
        )
    return visit.page("thresholds.html", problem="", found=found, display=display)


def _asked(text: str) -> list[float]:
    try:
        return [float(word.rstrip(",;")) for word in text.split()]
    except ValueError:
        raise UserError(
            f"write thresholds such as 0.25 0.3, with spaces between; not {shown(text)}"
        ) from None
