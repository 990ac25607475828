"""Limits in words."""

from robust_agent.config.schema import Bounds


def subject(metric: str, of_class: str | None) -> str:
    return metric if of_class is None else f"{metric} of {of_class}"


def in_words(allowed: Bounds | tuple[str, ...]) -> str:
    if not isinstance(allowed, Bounds):
        return ", ".join(allowed)
    if allowed.quantile:
        return f"as near to the reference as {100 * allowed.quantile:g}% of its own rows"
    limits = (("at least", allowed.min), ("at most", allowed.max))
    return " and ".join(f"{words} {limit:g}" for words, limit in limits if limit is not None)
