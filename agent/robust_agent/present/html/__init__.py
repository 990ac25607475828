"""The report as one self-contained page."""

from jinja2 import Environment, PackageLoader

from robust_agent.assess.report import Report
from robust_agent.present import wording
from robust_agent.present.outline import outline


def as_html(*reports: Report) -> str:
    templates = Environment(loader=PackageLoader(__name__), autoescape=True)
    return templates.get_template("page.html").render(reports=reports, outline=outline, wording=wording)
