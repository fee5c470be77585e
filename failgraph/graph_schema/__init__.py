"""The vocabulary that every other package speaks. Stored nodes are in `graph_schema.nodes`."""

from failgraph.graph_schema.base import DEFAULT_AGENT, DEFAULT_TEAM, Record, now, stable_id
from failgraph.graph_schema.constraints import (
    Constraint,
    ConstraintKind,
    ConstraintSource,
    Evaluation,
    Evidence,
    Status,
    ValidationLog,
)
from failgraph.graph_schema.errors import (
    Conflict,
    FailgraphError,
    Forbidden,
    IncompatibleStore,
    InvalidInput,
    NotFound,
    StoreFull,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from failgraph.graph_schema.knowledge import Baseline, Knowledge, KnownPattern, Peers
from failgraph.graph_schema.masking import is_identifier, mask_template, mask_values
from failgraph.graph_schema.plain_text import counted, markdown_text, one_line, printable
from failgraph.graph_schema.runs import (
    GivenDiagnosis,
    Outcome,
    Rejection,
    Role,
    Run,
    Step,
    ToolCall,
    ToolSpec,
)
from failgraph.graph_schema.taxonomy import Category
from failgraph.graph_schema.tools import ToolEffect, name_words, tool_effect
from failgraph.graph_schema.verdicts import DESCRIBED, SURE, Ending, Fingerprint, Source, Verdict

__all__ = [
    "DEFAULT_AGENT", "DEFAULT_TEAM", "DESCRIBED", "SURE", "Baseline", "Category", "Conflict", "Constraint",
    "ConstraintKind", "ConstraintSource", "Ending", "Evaluation", "Evidence", "FailgraphError",
    "Fingerprint", "Forbidden", "GivenDiagnosis", "IncompatibleStore", "InvalidInput", "Knowledge",
    "KnownPattern", "NotFound", "Outcome", "Peers", "Record", "Rejection", "Role", "Run", "Source", "Status",
    "Step", "StoreFull", "TooLarge", "ToolCall", "ToolEffect", "ToolSpec", "Unauthorized", "Unavailable",
    "ValidationLog", "Verdict", "counted", "is_identifier", "markdown_text", "mask_template", "mask_values",
    "name_words", "now", "one_line", "printable", "stable_id", "tool_effect",
]  # fmt: skip
