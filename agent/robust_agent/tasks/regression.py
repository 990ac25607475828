"""A number."""

from robust_agent.tasks.base import Task, register


@register
class Regression(Task, frozen=True, tag="regression"):
    numeric = True
    headline = ("rmse", "mae", "bias", "r2", "max_error")
    watched = ("rmse",)
