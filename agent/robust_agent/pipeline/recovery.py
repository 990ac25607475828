"""Taking in what was set aside for its outcome, once after each change of what an outcome may be."""

from robust_agent.core.times import BEGINNING
from robust_agent.digests.layout import fingerprint
from robust_agent.pipeline import references
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.intake.retry import is_about_the_outcome, retry_page
from robust_agent.store import rejects, state

_READ_UNDER = "outcomes read under"


def recover_outcomes(context: JobContext) -> None:
    """Earlier releases stored neither such an outcome nor the prediction that came with it."""
    session, name, model = context.session, context.name, context.model
    settings = fingerprint(model.task, model.classes, model.outcomes.out_of_scope)
    if state.load(session, name, _READ_UNDER, str) == settings:
        return
    references.read_again(context)
    for page in rejects.rejected(session, name, BEGINNING):
        context.check_stop()
        theirs = [entry for entry in page if is_about_the_outcome(entry, model)]
        retry_page(session, name, model, theirs, context.clock)
    with session.transaction():
        state.save(session, name, _READ_UNDER, settings)
