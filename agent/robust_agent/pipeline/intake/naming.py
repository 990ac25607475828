"""The inputs of a model that lists none. Unnamed tensors need them to get their names."""

import msgspec

from robust_agent.config.schema import Features, Model
from robust_agent.store import state
from robust_agent.store.database import Session

_DOCUMENT = "reference inputs"


def remember_inputs(session: Session, name: str, features: Features) -> None:
    state.save(session, name, _DOCUMENT, features)


def with_named_inputs(session: Session, name: str, model: Model) -> Model:
    if model.features:
        return model
    return msgspec.structs.replace(model, features=state.load(session, name, _DOCUMENT, Features))
