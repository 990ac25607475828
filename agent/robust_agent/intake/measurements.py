"""Numbers that users report about a prediction, such as a rating."""

from collections.abc import Sequence

from robust_agent.config.schema import Model
from robust_agent.intake.bodies import Body
from robust_agent.intake.delivery import Receipt
from robust_agent.store.database import Session


def store_measurements(session: Session, name: str, model: Model, bodies: Sequence[Body]) -> list[Receipt]:
    raise NotImplementedError
