from robust_agent.assess.report import Report


def as_html(*reports: Report) -> str:
    raise NotImplementedError
