"""Every number that decides a match. `python -m benchmarks.fit_matcher` fits `Weights`; the rest are set."""

from typing import NamedTuple


class Weights(NamedTuple):
    """What each finding adds to the distance between two runs. One unit divides a vote by e."""

    other_request: float = 6.47
    other_words: float = 4.22
    other_actions: float = 1.49
    same_arguments: float = -0.47
    """It makes the very call that was at fault in the stored run."""
    no_counterpart: float = 5.22
    """It has nothing like the stored run's critical step."""
    cleared: float = 4.3
    """Its counterpart is a call that was sound in another run."""
    preceded: float = 1.8
    """Another suspect change comes before its counterpart."""
    omission: float = 0.11
    """The stored run has no critical step: it left something undone."""
    same_lack: float = -2.46
    """Both lack a call that passed runs make."""
    extra_change: float = 2.04
    suspect_change: float = 2.68
    """The stored run left something undone, and this one makes a change that no stored run clears."""
    same_finding: float = -0.05
    """The evidence judge sees the same in both."""
    pool_size: float = 0.03
    """Times its logarithm: a common cause gains from its many runs, but less than in proportion."""
    unvouched: float = 2.0
    """A passed run does not vouch for a change or an error that it lacks."""
    other_agent: float = 1.0
    by_rules: float = 2.0
    rules_differ: float = 5.0
    """Only the rules diagnosed the stored run, and they find something else in this one."""
    new_failure: float = 11.92
    """The distance of the failures that memory has never seen."""
    unfamiliar: float = 0.75
    """Not a distance: the share of a vote that counts when no stored run is of this run's task."""


KNOWN = 0.7
"""From this confidence on, the best match is called known."""
DOUBT = 0.5
"""What is left of a vote for each thing that speaks against it. It is too little to be called known."""
MOST_CONFIDENT = 0.99

# Comparing two runs.
SYMPTOM_RELIEF = 0.8  # how much of the runs' differences a distinctive symptom makes irrelevant
ENOUGH_WORDS = 0.7  # a message or an error with this share of another's words says the same
LEAST_VALIDITY = 0.05
NO_COUNTERPART_YET = 0.2  # of that weight, for a run that is still going
SAME_VALUES = 0.6  # how far equal identifiers make up for other words
OTHER_TASK, SAME_TASK = 0.55, 0.75  # the similarity of two situations

# The voters that are no stored run.
HEALTHY = 3.0  # its distance with no passed run stored; it nears that of a new failure as they gather
HALF_KNOWN_HEALTH = 20  # passed runs
FINGERPRINT_ODDS = 3.0
SUREST_VERDICT = 0.97

# A person's correction. The first two are shares of the greatest difference between two runs.
CORRECTION_REACH = 0.6
CORRECTION_HEAD_START = 0.14
CORRECTION_ODDS = 50.0

# The passed runs that count as a run's peers.
PEER_REACH = 0.15  # one that is this much less similar than the best is about something else
PEER_FALLOFF = 0.05
