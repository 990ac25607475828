"""A collector's transport that writes to the database itself."""

import logging
from dataclasses import dataclass

from robust_agent.config.schema import Model
from robust_agent.core.errors import LimitError, StoreError, UserError
from robust_agent.pipeline.intake import bodies
from robust_agent.pipeline.intake.kinds import STORES
from robust_agent.store.database import Database
from robust_collectors import wire
from robust_collectors.transport import Refused, TooLarge

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DirectTransport:
    database: Database
    name: str
    model: Model

    def send(self, kind: wire.Kind, body: bytes) -> None:
        try:
            decoded = bodies.decode(kind, body, wire.CONTENT_TYPE, self.model)
        except UserError as error:
            raise Refused(str(error)) from error
        try:
            with self.database.session() as session:
                (receipt,) = STORES[kind](session, self.name, self.model, [decoded])
        except LimitError as error:
            raise TooLarge(str(error)) from error
        except StoreError as error:
            raise ConnectionError(str(error)) from error
        if rejected := receipt.rejected:
            log.warning(
                "%s: %d records were set aside. The first: %s", self.name, len(rejected), rejected[0].reason
            )
