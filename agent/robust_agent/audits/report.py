import msgspec


class AuditReport(msgspec.Struct):
    name: str
