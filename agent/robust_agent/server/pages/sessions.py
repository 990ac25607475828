"""Signing in and out."""

from starlette.responses import Response

from robust_agent.server.access import SIGN_IN
from robust_agent.server.pages.visit import Visit


def form(visit: Visit, status: int = 200) -> Response:
    links, request = visit.links, visit.request
    if not visit.site.token:
        return visit.redirect(links.top())
    # A form that was refused is not sent again, so that leads to the front page; a reviewer's, to its row.
    wanted = visit.is_reviewing or (request.method == "GET" and request.scope["path"] != SIGN_IN)
    back = links.here().removeprefix(links.root) if wanted else visit.form.get("back", "")
    return visit.page("sign_in.html", status, back=back, wrong="token" in visit.form)


def sign_in(visit: Visit) -> Response:
    token = visit.site.token
    if not token or not token.matches(visit.form.get("token", "").strip().encode()):
        return form(visit, 401)
    response = visit.redirect(visit.links.back(visit.form.get("back", "")))
    token.sign_in(visit.request, response)
    return response


def sign_out(visit: Visit) -> Response:
    response = visit.redirect(visit.links.back(SIGN_IN))
    if visit.site.token:
        visit.site.token.sign_out(visit.request, response)
    return response
