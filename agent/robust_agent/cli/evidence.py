"""The commands that export and verify evidence."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import (
    ConfigOption,
    EveryModelOption,
    TextOrJson,
    TextOrJsonOption,
    open_agent,
    print_json,
    say,
    warn,
)

if TYPE_CHECKING:
    from robust_agent.evidence.verify import Verification

commands = typer.Typer()
evidence = typer.Typer(
    help="Hand an assessor the evidence, and check that it is unaltered.", no_args_is_help=True
)
commands.add_typer(evidence, name="evidence")


@evidence.command(epilog="Example: robust-agent evidence export --since 90d --output pack.zip")
def export(
    output: Annotated[Path, typer.Option(help="A new folder, or a new file that ends in .zip.")],
    since: Annotated[
        str, typer.Option(help="Where the report starts: a span back from now, or ISO 8601.")
    ] = "90d",
    model: EveryModelOption = None,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """Write a pack that follows the standard's six steps, and print the head hash that vouches for it."""
    from robust_agent.evidence.export import AlteredLedger, export_pack

    with open_agent(config) as agent:
        try:
            exported = export_pack(agent, output, since, model)
        except AlteredLedger as problem:
            warn(f"No pack was written, because the ledger is ALTERED: {problem}.")
            raise typer.Exit(1) from None
    if form == TextOrJson.json:
        print_json(exported)
        return
    say(f"Wrote {exported.path}; start with its index.html.")
    for name, clauses in exported.without_evidence.items():
        say(f"{name} has no evidence for: {', '.join(clauses)}")
    say(f"Head hash, to keep and to send apart from the pack:\n{exported.head}")


@evidence.command(epilog="Example: robust-agent evidence verify pack.zip --head HASH")
def verify(
    pack: Annotated[Path | None, typer.Argument(help="A folder or a .zip. Default: the database.")] = None,
    head: Annotated[str | None, typer.Option(help="A head hash that was kept elsewhere.")] = None,
    form: TextOrJsonOption = TextOrJson.text,
    config: ConfigOption = None,
) -> None:
    """Check a pack or the database's ledger. If it is altered, name the first place and exit with 1."""
    from robust_agent.evidence.pack import verify_pack
    from robust_agent.evidence.verify import as_hash, verify_database

    kept = as_hash(head)
    if pack is not None:
        found = verify_pack(pack, kept)
    else:
        with open_agent(config) as agent, agent.database.session() as session:
            found = verify_database(session, kept)
    if form == TextOrJson.json:
        print_json(found)
    else:
        say(_in_words(found, anchored=kept is not None))
    raise typer.Exit(1 if found.problem else 0)


def _in_words(found: "Verification", *, anchored: bool) -> str:
    if found.problem:
        return f"ALTERED: {found.problem}."
    counts = {"entries": found.entries, "erased on request": found.erased, "files": found.files}
    listed = (
        ", ".join(f"{what}: {count:,}" for what, count in counts.items() if count) or "the ledger is empty"
    )
    anchor = (
        f"The kept head is entry {found.kept_head or 0}, and vouches for everything up to it."
        if anchored
        else "Without --head, a chain that was rewritten to its end would pass too."
    )
    return f"Intact ({listed}). {anchor}\nHead hash:\n{found.head}"
