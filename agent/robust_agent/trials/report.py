import msgspec


class TrialReport(msgspec.Struct):
    name: str


class IncidentReport(msgspec.Struct):
    number: int
