"""Group root causes into patterns, rank them, and grow the taxonomy above them."""

from failgraph.memory.patterns.categories import count_category, ensure_categories
from failgraph.memory.patterns.decisions import merge_patterns, split_pattern, update_pattern
from failgraph.memory.patterns.evolution import evolve_taxonomy
from failgraph.memory.patterns.listing import PatternList, list_patterns
from failgraph.memory.patterns.lookup import cause_id_for, patterns_of_causes, require_pattern
from failgraph.memory.patterns.membership import causes_of
from failgraph.memory.patterns.placement import place_cause
from failgraph.memory.patterns.profile import Cluster, PatternProfile, describe_pattern
from failgraph.memory.patterns.summaries import PatternSummary, ReleaseCount, summarise_patterns
from failgraph.memory.patterns.taxonomy import Taxonomy, read_taxonomy, rename_subcategory
from failgraph.memory.patterns.upkeep import drop_unused_causes, reembed_causes
from failgraph.memory.patterns.wording import for_other_teams

__all__ = [
    "Cluster", "PatternList", "PatternProfile", "PatternSummary", "ReleaseCount", "Taxonomy",
    "cause_id_for", "causes_of", "count_category", "describe_pattern", "drop_unused_causes",
    "ensure_categories", "evolve_taxonomy", "for_other_teams", "list_patterns", "merge_patterns",
    "patterns_of_causes", "place_cause", "read_taxonomy", "reembed_causes", "rename_subcategory",
    "require_pattern", "split_pattern", "summarise_patterns", "update_pattern",
]  # fmt: skip
