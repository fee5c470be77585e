"""Everything that a store holds."""

from failgraph.graph_schema.nodes.agents import (
    Agent,
    AgentConfig,
    Asks,
    ConstraintNode,
    Model,
    Release,
    Task,
    TaskDomain,
    Team,
    Tool,
)
from failgraph.graph_schema.nodes.alerts import (
    AlertFormat,
    AlertItem,
    AlertNode,
    AlertType,
    Attempt,
    DeliveryNode,
    DeliveryState,
    DestinationNode,
    NewsKind,
    Watch,
)
from failgraph.graph_schema.nodes.counters import (
    BaselineNode,
    CauseCount,
    DayTally,
    RateCounter,
    RunCounter,
    Sums,
    Tally,
    TaskTally,
    Usage,
)
from failgraph.graph_schema.nodes.detection import (
    DetectorNode,
    DetectorState,
    HeldFeedback,
    ReadingNode,
    Review,
    RunFeatures,
    Screening,
)
from failgraph.graph_schema.nodes.exemplars import Exemplar, ExemplarFeed, IndexState
from failgraph.graph_schema.nodes.fixes import ConfigChange, ConfigDiff, FixNode
from failgraph.graph_schema.nodes.guard import GuardRule, RuleEvent, RuleScope, RuleState, RuleText
from failgraph.graph_schema.nodes.node import (
    AgentNode,
    Edge,
    Hop,
    Link,
    Node,
    PathNode,
    TeamNode,
    describe_path,
)
from failgraph.graph_schema.nodes.patterns import (
    CatalogueStamp,
    FailureCategory,
    Pattern,
    RootCause,
    Subcategory,
)
from failgraph.graph_schema.nodes.runs import (
    DiagnosisNode,
    Prompt,
    PrunedRun,
    RunNode,
    Stage,
    ToolSet,
    Transcript,
    Validation,
)
from failgraph.graph_schema.nodes.service import (
    Access,
    ApiKey,
    Lease,
    LiveSpan,
    LiveTrace,
    LlmCall,
    LlmReply,
    Secret,
)
from failgraph.graph_schema.nodes.traces import DeletedTrace, PullCursor, PulledChange, RunAlias

# Each kind comes after the kinds that it links to, so writing in this order leaves no edge dangling.
GRAPH_KINDS: tuple[type[Node], ...] = (
    Team, Agent, Release, Task, TaskDomain, Model, Tool, ConstraintNode, AgentConfig,
    FailureCategory, Subcategory, Pattern, RootCause, FixNode, GuardRule, RunNode, DiagnosisNode,
    ConfigChange, Tally,
)  # fmt: skip
NODE_KINDS: tuple[type[Node], ...] = (
    Secret, *GRAPH_KINDS,
    Prompt, ToolSet, Transcript, Validation, PrunedRun,
    DayTally, TaskTally, BaselineNode, Usage,
    IndexState, ExemplarFeed, Exemplar, CatalogueStamp,
    RunAlias, DeletedTrace, PullCursor, PulledChange,
    RunFeatures, DetectorState, DetectorNode, ReadingNode, Review, HeldFeedback,
    DestinationNode, Watch, AlertNode, DeliveryNode, RuleEvent,
    ApiKey, Lease, LiveTrace, LiveSpan, LlmCall, LlmReply,
)  # fmt: skip
