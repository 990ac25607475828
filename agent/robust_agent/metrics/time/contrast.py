"""What time adds to the difference between groups. A day that is bad for all of them adds nothing."""

from functools import cached_property

import numpy as np

from robust_agent.core.arrays import Floats
from robust_agent.metrics.time.allan import SQUARED_SUM, SQUARED_WEIGHT, SQUARES, SUM, WEIGHT, Series, Wander
from robust_agent.metrics.time.course import Course, Slicing, Timing, Variables
from robust_agent.metrics.time.final import Final
from robust_agent.metrics.time.outline import Outline

MOST_GROUPS = 50
"""Of more, outlines keep no sums. Each group then allows for all the whole's swings, shared or not."""
_FINER = 1000
"""A period passes for so many times its rows, each as much noisier, so that a thin one still has a spread."""


class Contrasts:
    """The timing of each of a segment's values, for setting it beside the others."""

    def __init__(self, timing: Timing, segment: str, groups: int) -> None:
        timing = timing._replace(courses=[course for course in timing.courses if course.tells(timing.final)])
        self._timing, self._segment, self._groups = timing, segment, groups
        self._wholes = [
            course.through(lambda its: its.whole if segment in its.groups else {})
            for course in timing.courses
        ]

    @cached_property
    def known(self) -> bool:
        courses = zip(self._timing.courses, self._wholes, strict=True)
        return self._groups > 1 and all(2 * ours.labelled >= its.labelled for its, ours in courses)

    def of(self, value: str) -> Timing:
        of = self._segment, value
        courses = zip(self._timing.courses, self._wholes, strict=True)
        return self._timing._replace(courses=[_Contrast(*its, of, self._groups) for its in courses], of=None)


class _Contrast(Course):
    """One group's periods less the other groups'."""

    def __init__(self, course: Course, whole: Course, of: Slicing, groups: int) -> None:
        def own(outline: Outline) -> dict[str, Floats]:
            return outline.groups.get(of[0], {}).get(of[1], {})

        vars(self).update(vars(course.through(own)), _sizes=whole._sizes)
        self._whole, self._groups = whole, groups

    @cached_property
    def _series(self) -> tuple[Series, dict[str, tuple[int, ...]]]:
        return Series(self._differences[0], self._variables.units, False, self._seam), self._variables.shapes

    def _at(self, name: str | None, series: Series, length: int, final: Final | None) -> Wander:
        found = super()._at(name, series, length, final)
        return Wander(np.nan_to_num(found.variance * self._differences[1], posinf=0), found.freedom)

    @cached_property
    @np.errstate(all="ignore")
    def _differences(self) -> tuple[Floats, Floats]:
        """Sums whose mean over any periods is, to first order, how far the difference then strayed.

        That holds too where the groups come on different days. And what makes its wander this group's part.
        """
        variables: Variables = self._variables
        own, whole = variables.sums, self._whole._variables.sums
        others = (whole - own) * (whole[WEIGHT] - own[WEIGHT] > 1e-9 * whole[WEIGHT])
        (strays, noise, mean, spread), (other_strays, other_noise, _, other_spread) = (
            _influence(side, whole[WEIGHT].sum(-1, keepdims=True)) for side in (own, others)
        )
        weight, unit = whole[WEIGHT], _FINER * spread
        value, squared = (strays - other_strays) / weight, (noise + other_noise) / unit
        sums = np.array([weight, weight * value, squared, squared * value, squared * (value**2 + unit)])
        part = spread / (spread + other_spread / (self._groups - 1))
        scale = _FINER * part * np.where(variables.sizes[:, None], spread / mean**2, 1)
        return np.where(np.isfinite(sums).all(0), sums, 0), scale[:, 0]


def _influence(sums: Floats, all_weight: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each period's pull on a side's mean, and its sampling variance; that mean, and one row's variance."""
    total = sums.sum(-1, keepdims=True)
    mean, share = total[SUM] / total[WEIGHT], total[WEIGHT] / all_weight
    spread = ((total[SQUARES] - 2 * mean * total[SQUARED_SUM]) / total[SQUARED_WEIGHT] + mean**2).clip(0)
    return (sums[SUM] - mean * sums[WEIGHT]) / share, spread * sums[SQUARED_WEIGHT] / share**2, mean, spread
