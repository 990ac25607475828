"""Commands for audits."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    ModelOption,
    TextOrJson,
    TextOrJsonOption,
    chosen_model,
    open_agent,
    print_json,
    print_sections,
    progress_bar,
    say,
    warn,
)
from robust_agent.core.errors import UserError

if TYPE_CHECKING:
    from robust_agent.sections.audits.record import Filled

_PROBLEMS_SHOWN = 20

audit = typer.Typer(
    no_args_is_help=True, epilog="Example: robust-agent audit draw --since 7d --output audit.csv"
)
commands = typer.Typer()
commands.add_typer(
    audit, name="audit", help="Have people judge a sample of the logged predictions (clause 7.3)."
)


@audit.command(
    epilog="Example: robust-agent audit draw --model churn --since 7d --size 200 --output audit.csv"
)
def draw(
    output: Annotated[
        Path | None, typer.Option(help="A new .csv or .xlsx file, for reviewers who do not use the page.")
    ] = None,
    model: ModelOption = None,
    since: Annotated[str, typer.Option(help="A span back from now, or ISO 8601.")] = "7d",
    until: Annotated[str, typer.Option(help="Likewise.")] = "now",
    size: Annotated[
        int | None,
        typer.Option(help="Rows to review. Default: 200; with --for, what the goal needs, 50 to 1,000."),
    ] = None,
    goal: Annotated[str | None, typer.Option("--for", help="Aim the draw at this goal.")] = None,
    show_answers: Annotated[
        bool, typer.Option("--show-answers", help="Put the model's answers in the file.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Pick the predictions most worth a person's time, to be labelled on the page or in a spreadsheet."""
    from robust_agent.core.times import parse_window
    from robust_agent.sections.audits import draw as drawing
    from robust_agent.sections.contents.audits import after_draw

    if show_answers and not output:
        raise UserError("--show-answers needs --output: the page never shows reviewers the model's answers")
    with open_agent(config) as agent, agent.caught_up(chosen_model(agent.config, model)) as context:
        begin, end = parse_window(since, until, context.clock)
        with progress_bar("Drawing") as progress:
            report, need = drawing.draw(
                context,
                begin,
                end,
                output,
                size=size,
                goal=goal,
                blind=not show_answers,
                on_progress=progress,
            )
        if begin < context.progress.frozen_until:
            warn(f"Older rows have expired, so the audit starts at {report.since:%Y-%m-%d %H:%M} UTC.")
        say(after_draw(report, context.model, output, need and need.explanation))


@audit.command(epilog="Example: robust-agent audit record audit-ada.csv audit-ben.xlsx")
def record(
    files: Annotated[
        list[Path], typer.Argument(help="As the spreadsheet saved them, filled in or partly so.")
    ],
    reviewer: Annotated[str | None, typer.Option(help="Who answered the rows that name nobody.")] = None,
    adjudicate: Annotated[
        bool, typer.Option("--adjudicate", help="These answers stand, whatever the reviewers said.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Take the reviewers' answers in. A file can be recorded again as it grows or is corrected."""
    from robust_agent.readers.files.reader import sources
    from robust_agent.sections.audits import record as recording
    from robust_agent.sections.audits import store
    from robust_agent.sections.contents.audits import audit_block

    filled = [recording.read_filled(source, reviewer) for source in sources(files)]
    with open_agent(config) as agent:
        with agent.database.session() as session:
            models = {name: store.named(session, name).model for one in filled for name in one.by_audit}
        sections = []
        for name, model in models.items():
            with agent.caught_up(model) as context:
                report = recording.record(
                    context.session, context.layout, name, filled, context.clock, adjudicate=adjudicate
                )
            sections.append(audit_block(report, context.model))
    for one in filled:
        _tell(one)
    if any(one.problems and not one.new + one.corrected + one.repeated + one.outdated for one in filled):
        raise UserError("a file had no answer that could be recorded")
    print_sections(sections)


@audit.command(epilog="Example: robust-agent audit status audit-1 --ties ties.csv")
def status(
    name: Annotated[str | None, typer.Argument(help="Default: every audit.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model's.")] = None,
    ties: Annotated[
        Path | None, typer.Option(help="Write the audit's tied rows to a new file for an adjudicator.")
    ] = None,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """Show each audit's progress, its metrics, and how far its reviewers agree."""
    from robust_agent.core.times import BEGINNING, END
    from robust_agent.sections.audits import sheet, store
    from robust_agent.sections.audits.report import AuditReport
    from robust_agent.sections.contents.audits import audit_block
    from robust_agent.store.evidence import audits

    with open_agent(config) as agent, agent.database.session() as session:
        models = [chosen_model(agent.config, model)] if model else list(agent.config.models)
        for one in (one for one in models if audits.unreported(session, one)):
            with agent.caught_up(one):  # Takes in the latest answers from the page.
                pass
        reports = [
            report for one in models for report in audits.reports(session, one, BEGINNING, END, AuditReport)
        ]
        if name:
            wanted = store.named(session, name).name
            reports = [report for report in reports if report.name == wanted]
        if ties:
            tied = [report for report in reports if report.tied]
            if len(tied) != 1:
                raise UserError(
                    f"name one audit: {', '.join(r.name for r in tied)}" if tied else "no row is tied"
                )
            sheet.write_ties(ties, session, agent.config.model(tied[0].model), tied[0])
            warn(f"Wrote {ties}. Once it is filled in: robust-agent audit record {ties} --adjudicate")
    if form == TextOrJson.json:
        print_json(reports)
    elif reports:
        print_sections(
            audit_block(report, agent.config.model(report.model), every_dispute=True) for report in reports
        )
    else:
        say("There are no audits yet. `robust-agent audit draw` starts one.")


def _tell(filled: "Filled") -> None:
    counts = {"new": filled.new, "corrected": filled.corrected, "already recorded": filled.repeated}
    answers = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    say(f"{filled.name}: " + (f"answers: {answers}." if answers else "no answers."))
    if filled.named_after_file and answers:
        warn(f"{filled.name} names no reviewer, so the file's name stands for one; --reviewer gives another.")
    if filled.outdated:
        warn(f"{filled.name} was recorded before, so later corrections stand: {filled.outdated:,}.")
    for line, reason in sorted(filled.problems)[:_PROBLEMS_SHOWN]:
        warn(f"{filled.name}, line {line}: {reason}")
    if filled.problems:
        warn(f"{filled.name}: lines left out: {len(filled.problems):,}. Mend them and record the file again.")
