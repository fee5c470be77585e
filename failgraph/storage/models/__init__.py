"""The tables."""

from failgraph.storage.models.agents import (
    Agent,
    AgentConfig,
    ConstraintNode,
    Model,
    Release,
    Task,
    TaskDomain,
    Team,
    Tool,
)
from failgraph.storage.models.alerts import (
    AlertFormat,
    AlertItem,
    AlertKind,
    AlertNode,
    AlertType,
    Attempt,
    DeliveryNode,
    DeliveryState,
    DestinationNode,
    Watch,
)
from failgraph.storage.models.base import AgentNode, Base, Node, RunPart, TeamNode, name_key
from failgraph.storage.models.counters import (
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
from failgraph.storage.models.detection import (
    DetectorNode,
    DetectorState,
    HeldFeedback,
    ReadingClaim,
    ReadingNode,
    Review,
    RunFeatures,
)
from failgraph.storage.models.exemplars import Exemplar, ExemplarFeed, IndexState
from failgraph.storage.models.fixes import ConfigChange, ConfigDiff, DatasetNode, FixNode, ProposalNode
from failgraph.storage.models.graph import GraphChange, GraphFeed
from failgraph.storage.models.guard import GuardRule, RuleEvent, RuleScope, RuleState, RuleText
from failgraph.storage.models.monitors import (
    NEVER,
    AnswerNode,
    AnswerSource,
    Classifier,
    MonitorNode,
    RunProfile,
    Trigger,
)
from failgraph.storage.models.patterns import (
    CatalogueStamp,
    FailureCategory,
    Pattern,
    RootCause,
    Subcategory,
)
from failgraph.storage.models.runs import (
    DiagnosisNode,
    Prompt,
    PrunedRun,
    RunNode,
    RunTag,
    ToolSet,
    Transcript,
    Validation,
)
from failgraph.storage.models.service import (
    Access,
    ApiKey,
    LiveSpan,
    LiveTrace,
    LlmCall,
    LlmReply,
    Secret,
    SessionSecret,
)
from failgraph.storage.models.traces import DeletedTrace, PullCursor, PulledChange, RunAlias

GRAPH_KINDS: tuple[type[Node], ...] = (
    Team, Agent, Release, Task, TaskDomain, Model, Tool, ConstraintNode, AgentConfig,
    FailureCategory, Subcategory, Pattern, RootCause, FixNode, GuardRule, RunNode, DiagnosisNode,
    ConfigChange, Tally,
)  # fmt: skip
NODE_KINDS: tuple[type[Node], ...] = tuple(
    sorted((mapper.class_ for mapper in Base.registry.mappers), key=lambda kind: kind.label)
)
