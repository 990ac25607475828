from robust_agent.assess.report import Report


def as_markdown(report: Report, *, everything: bool = False) -> str:
    raise NotImplementedError
