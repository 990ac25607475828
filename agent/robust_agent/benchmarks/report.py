import msgspec


class BenchmarkReport(msgspec.Struct):
    name: str
