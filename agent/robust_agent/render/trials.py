"""For the callers that have yet to follow the move."""

from robust_agent.sections.contents.trials import RETROSPECTIVE
from robust_agent.sections.contents.trials import incident_block as incident_section
from robust_agent.sections.contents.trials import trial_block as trial_section

__all__ = ["RETROSPECTIVE", "incident_section", "trial_section"]
