from robust_agent.config.schema import Features, Model

FEATURES = Features(numeric=("age", "spend"), categorical=("plan",))


def churn(**changes):
    settings = {"task": "binary", "classes": ("stay", "leave"), "positive": "leave", "features": FEATURES}
    return Model(**settings | changes)


def colours(task="multiclass", **changes):
    return Model(**{"task": task, "classes": ("red", "green", "blue"), "features": FEATURES} | changes)


def price(**changes):
    return Model(**{"task": "regression", "features": FEATURES} | changes)
