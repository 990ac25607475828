"""Whether the trial was run as planned. A failed check makes it invalid.

A flaw can fake a difference sooner than its check can prove it, so weaker signs hold `adopt` back.
"""

import math

import numpy as np

from robust_agent.core.intervals import proportion, z_score
from robust_agent.core.sequential import level_of_one_look, multiplier, split_evidence
from robust_agent.metrics.contrasts.unit_sums import contrast
from robust_agent.sections.trials.report import Check
from robust_agent.sections.trials.tallies import Tallies

CHECK_ALPHA = 0.001
"""The chance that one check ever fails a sound trial."""
TOLERATED_MISPLACED = 0.01
"""A rollout takes a moment to reach every server."""
_DOUBTFUL_Z = 2.33
_OTHER_RANDOMISER = (
    " (the split is not that of `assign` on the logged `unit`, so that it was random is taken on trust)"
)


def run_checks(tallies: Tallies) -> list[Check]:
    units = [len(arm.units) for arm in tallies.arrived]
    checks = []
    if (shares := tallies.protocol.shares) and sum(units):
        checks += [_split(units, shares), _wrong_arm(tallies, units, shares)]
    if tallies.coverage and all(arm.sums.rows for arm in tallies.coverage):
        checks.append(_missing_outcomes(tallies))
    return checks


def _split(units: list[int], shares: list[float]) -> Check:
    share = units[1] / sum(units)
    return Check(
        name="split",
        passed=split_evidence(units, shares) < -math.log(CHECK_ALPHA),
        doubtful=abs(share - shares[1]) > _DOUBTFUL_Z * math.sqrt(shares[0] * shares[1] / sum(units)),
        detail=f"the candidate has {share:.1%} of the units, and {shares[1]:.1%} were planned",
    )


@np.errstate(all="ignore")
def _wrong_arm(tallies: Tallies, by_arm: list[int], shares: list[float]) -> Check:
    protocol, units = tallies.protocol, sum(by_arm)
    progress = units / protocol.planned_units

    def follows_assign(z: float) -> bool:
        """Another randomiser agrees with `assign` as often as chance has it, and a faulty use does not."""
        if protocol.assignment:
            return protocol.assignment == "assign"
        by_chance = by_arm[0] * shares[1] + by_arm[1] * shares[0]
        return abs(len(tallies.misplaced) - by_chance) > z * math.sqrt(units * shares[0] * shares[1])

    proven = tallies.misplaced if follows_assign(multiplier(progress, CHECK_ALPHA)) else tallies.crossed
    fewest = proportion(len(proven) / units, units, z_score(level_of_one_look(progress, CHECK_ALPHA)))[1]
    if follows_assign(_DOUBTFUL_Z):
        suspected, served = len(tallies.misplaced), "a version that `assign` does not give them"
    else:
        suspected, served = len(tallies.crossed), "both versions"
        if len(tallies.misplaced) > suspected:
            served += _OTHER_RANDOMISER
    return Check(
        name="wrong_arm",
        passed=bool(fewest <= TOLERATED_MISPLACED),
        doubtful=suspected > TOLERATED_MISPLACED * units,
        detail=f"{suspected:,} of {units:,} units were served {served}",
    )


def _missing_outcomes(tallies: Tallies) -> Check:
    protocol = tallies.protocol
    control, candidate = (arm.side() for arm in tallies.coverage)

    def differ(z: float) -> bool:
        gap = contrast(control, candidate, z, paired=protocol.design == "shadow")
        return gap.low is not None and gap.high is not None and not gap.low <= 0 <= gap.high

    progress = protocol.total([control.units, candidate.units]) / protocol.planned_units
    return Check(
        name="missing_outcomes",
        passed=not differ(multiplier(progress, CHECK_ALPHA)),
        doubtful=differ(_DOUBTFUL_Z),
        detail=f"{1 - candidate.value:.1%} of the candidate's rows cannot be judged, "
        f"and {1 - control.value:.1%} of the control's",
    )
