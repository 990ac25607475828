"""A report that can write itself in each format."""

from typing import Any

import msgspec

from robust_agent.core.errors import UserError
from robust_agent.sections.report import Report


class Document(Report, kw_only=True):
    """`report.models["churn"].verdict` and `report["models"]["churn"]["verdict"]` are the same."""

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def __str__(self) -> str:
        return self.render("text")

    def render(self, form: str = "text", *, everything: bool = False) -> str:
        """`everything` lists all metrics, segments and episodes, as JSON always does."""
        if form == "json":
            return msgspec.json.encode(self).decode() + "\n"
        if form == "text":
            from robust_agent.render.text import as_plain_text

            return as_plain_text(self, everything=everything)
        if form == "markdown":
            from robust_agent.render.markdown import as_markdown

            return as_markdown(self, everything=everything)
        if form == "html":
            from robust_agent.render.html import as_html

            return as_html(self)
        raise UserError(f"{form!r} is not a format; use text, json, html or markdown")
