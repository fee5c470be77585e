"""Did a run fail, when nobody has said? Signals, and a detector learned for each agent. Opens no store."""

from failgraph.detection.cold import LEAST_RUNS
from failgraph.detection.detector import Detector, Score
from failgraph.detection.drift import drift_warnings
from failgraph.detection.features import FEATURES_VERSION, Extraction, Observed
from failgraph.detection.reasons import describe_tokens, explain
from failgraph.detection.review import is_random_turn, most_instructive
from failgraph.detection.training import MOST_LABELS, RECENT_RUNS, Sample, find_habits, train
