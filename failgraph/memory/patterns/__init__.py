"""Group root causes into patterns, rank them, and grow the taxonomy above them."""

from failgraph.memory.patterns.catalogue import (
    cause_id_for,
    causes_of,
    is_claimed,
    is_watched,
    patterns_of_causes,
    read_catalogue,
    require_pattern,
)
from failgraph.memory.patterns.decisions import merge_patterns, name_pattern, split_pattern, update_pattern
from failgraph.memory.patterns.membership import (
    count_category,
    drop_unused_causes,
    ensure_categories,
    forget_agent,
)
from failgraph.memory.patterns.placement import Drafts, place_cause
from failgraph.memory.patterns.profile import Cluster, PatternProfile, describe_pattern
from failgraph.memory.patterns.regrouping import follow_readings, follow_rediagnosis
from failgraph.memory.patterns.summaries import (
    PatternFacts,
    PatternList,
    PatternOutline,
    PatternState,
    PatternSummary,
    list_patterns,
    outline_patterns,
)
from failgraph.memory.patterns.taxonomy import Taxonomy, evolve_taxonomy, read_taxonomy, rename_subcategory
from failgraph.memory.patterns.wording import is_small_edit, text_to_share
