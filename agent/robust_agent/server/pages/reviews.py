"""Where reviewers label an audit. These pages know a row only through a `Desk`, which keeps them blind."""

from bisect import bisect_left, bisect_right

from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from robust_agent.pipeline.catch_up import model_lock
from robust_agent.sections.audits.desk import Desk
from robust_agent.server.pages import audits
from robust_agent.server.pages.asking import KEYS, Given, Question, shown_input
from robust_agent.server.pages.media import Medium, medium
from robust_agent.server.pages.visit import HEADERS, Visit
from robust_agent.store.database import Session
from robust_agent.values.cells import as_text

_MOST_LISTED = 500


def show(visit: Visit) -> Response:
    with visit.site.agent.database.session() as session:
        if not visit.query.get("reviewer", "").strip():
            return visit.page("review_start.html", audit=audits.named(visit, session).name)
        desk = _desk(visit, session)
        if "row" in visit.query:
            return _page(visit, desk, _place(visit, desk))
        if waiting := desk.waiting():
            # In the address, the row stays the same on a reload, whatever others do meanwhile.
            return visit.redirect(visit.links.here(row=str(waiting[0])))
        return _page(visit, desk, None)


def answer(visit: Visit) -> Response:
    """Stores an answer, or starts a reviewer off; then leads to their next row."""
    _ = visit.model  # An unknown one gets no lock.
    with visit.site.agent.database.session() as session, session.lock(model_lock(visit.name)):
        desk = _desk(visit, session)
        if "row" not in visit.query:
            place, following = None, desk.begin()
        elif "skip" in visit.form:
            following = desk.answer(place := _place(visit, desk), None)
        else:
            place, given = _place(visit, desk), Question(visit.model).read(visit.form)
            if given.outcome is None or (given.problem and visit.form.get("meant") != given.outcome):
                return _page(visit, desk, place, given)
            following = desk.answer(place, given.outcome)
    if following is None:
        visit.site.run_soon(visit.name)
    row, after = (None if number is None else str(number) for number in (following, place))
    rows = "every" if _wants_every_row(visit) else None
    return visit.redirect(visit.links.here(reviewer=desk.reviewer, rows=rows, row=row, after=after))


def file(visit: Visit) -> Response:
    """The address names a row and an input, never a path."""
    with visit.site.agent.database.session() as session:
        desk = Desk(session, visit.model, audits.named(visit, session), "anyone", every=True)
        cell = desk.case(_place(visit, desk)).inputs.get(visit.query.get("input", ""))
    found = None if cell is None else medium(as_text(cell)[0] or "", visit.model.media)
    if not isinstance(found, Medium) or found.file is None:
        raise HTTPException(404, "that input names no image or sound in the model's `media.folder`")
    policy = {
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    return FileResponse(found.file, headers=HEADERS | policy, media_type=found.type)


def _desk(visit: Visit, session: Session) -> Desk:
    name = visit.form.get("reviewer") or visit.query.get("reviewer", "")
    return Desk(session, visit.model, audits.named(visit, session), name, every=_wants_every_row(visit))


def _wants_every_row(visit: Visit) -> bool:
    return visit.form.get("rows", visit.query.get("rows")) == "every"


def _place(visit: Visit, desk: Desk) -> int:
    if (place := _number(visit.query.get("row", ""))) not in desk.ids:
        raise HTTPException(404, "the audit has no such row; it may have been forgotten")
    return place


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _page(visit: Visit, desk: Desk, place: int | None, refused: Given | None = None) -> Response:
    done, after = desk.done(), _number(visit.query.get("after", ""))
    places = list(done)
    earlier = places if place is None else places[: bisect_left(places, place)]
    values = {
        "audit": visit.request.path_params["id"],
        "reviewer": desk.reviewer,
        "question": Question(visit.model),
        "done": done,
        "left": len(desk.waiting()),
        "size": len(desk.ids),
        "saved": after if after in done else None,
        "previous": after if after in done else earlier[-1] if earlier else None,
    }
    if place is None:
        return visit.page("review_end.html", **values, most=_MOST_LISTED)
    case = desk.case(place)
    return visit.page(
        "review.html",
        422 if refused else 200,
        sources=visit.model.media.hosts,
        **values,
        place=place,
        items=case.items,
        id=case.id,
        inputs=[shown_input(name, cell, visit.model.media) for name, cell in case.inputs.items()],
        following=next(iter(places[bisect_right(places, place) :]), None),
        refused=refused,
        keys=KEYS,
    )
