"""The vocabulary that every other package speaks."""

from failgraph.graph_schema.base import DEFAULT_AGENT, DEFAULT_TEAM, MAX_NAME_LENGTH, Record, now, stable_id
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
    Overloaded,
    StoreFull,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from failgraph.graph_schema.knowledge import Baseline, Knowledge, KnownPattern
from failgraph.graph_schema.plain_text import counted, markdown_text, one_line, percent, printable
from failgraph.graph_schema.runs import (
    Expected,
    ExpectedCall,
    GivenDiagnosis,
    Outcome,
    Rejection,
    Role,
    Run,
    RunUsage,
    Step,
    ToolCall,
    ToolSpec,
    Turn,
)
from failgraph.graph_schema.taxonomy import Category
from failgraph.graph_schema.verdicts import (
    DESCRIBED,
    NOT_INSTALLED,
    SURE,
    Basis,
    Certainty,
    Contrast,
    Difference,
    Ending,
    Fingerprint,
    Side,
    Source,
    Suspect,
    Verdict,
)
