"""Settings, from `FAILGRAPH_*` variables or from keyword arguments."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from failgraph.graph_schema import DEFAULT_TEAM
from failgraph.text import ToolEffect


class Settings(BaseSettings):
    """`make docs` copies each field's docstring to the manual."""

    model_config = SettingsConfigDict(
        env_prefix="FAILGRAPH_", env_ignore_empty=True, str_strip_whitespace=True
    )

    store: str = "~/.failgraph"
    """A folder, or a `postgresql://` URL."""
    graph: str | None = None
    """A `bolt://` or `neo4j://` URL, to keep the graph in Neo4j."""
    neo4j_user: str = "neo4j"
    """The user of that Neo4j."""
    neo4j_password: SecretStr | None = None
    """Without it, Failgraph connects without authentication."""
    neo4j_database: str | None = None
    """By default, the user's home database."""
    team: str = Field(default=DEFAULT_TEAM, min_length=1, max_length=256)
    """The team of local commands, of a server without keys and of the bootstrap key."""
    url: str | None = None
    """A server for the commands to use in place of a store."""
    api_key: SecretStr | None = None
    """The key for that server."""
    bootstrap_key: SecretStr | None = Field(default=None, min_length=16)
    """The server's first key, if the store has none. At least 16 characters."""
    embedding_model: str | None = None
    """A model's name or folder."""
    constraints: Path | None = None
    """A file of your own checks."""
    tool_effects: Annotated[dict[str, ToolEffect], NoDecode] = {}
    """For tools with misleading names, as in `refuel=write,price_change=read`. Also `handoff` or `other`."""
    redact: bool = True
    """Whether the built-in redaction rules apply."""
    redact_patterns: Annotated[list[str], NoDecode] = []
    """More to redact: one regular expression, or a JSON list of them."""
    min_runs: int = Field(default=20, ge=1)
    """The fewest runs with an outcome that can pass the gate."""
    false_alarm_rate: float = Field(default=0.05, gt=0, le=0.25)
    """The share of passed runs that the detector may flag, up to 0.25."""
    guard_disturb_rate: float = Field(default=0.04, ge=0, le=0.25)
    """The share of passed runs in which the guard's memory may warn, up to 0.25."""
    screen_budget: int = Field(default=400, ge=0)
    """The most runs with no outcome that the LLM reads for one agent in 24 hours."""
    max_cost_increase: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The gate fails a clear rise in steps, tokens, cost or time of over this share, such as `0.5`."""
    judge_sample: float = Field(default=0.0, ge=0, le=1)
    """The share of known failures that the LLM reads anyway. `stats` shows how often it agrees."""
    workers: int | None = Field(default=None, ge=1, le=256)
    """The processes for a bulk ingest or a backlog. By default the cores, up to 8."""
    max_backlog: int = Field(default=20_000, ge=1)
    """The most runs that may wait for their checks. Past it, an ingest gets 429."""
    passed_days: float | None = Field(default=None, ge=0, le=36_500)
    """The age from which a server keeps only a sample of passed runs."""
    passed_sample: float = Field(default=0.1, ge=0, le=1)
    """The share that it keeps."""
    join_sessions: bool = True
    """Whether the traces of one conversation become one run."""
    alert_quiet_seconds: float = Field(default=600.0, ge=0, le=86_400)
    """How long further alerts about an agent are held back, unless they are more urgent."""
    alert_timeout: float = Field(default=15.0, gt=0, le=300)
    """The seconds that an alert's receiver has to answer."""
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s<>|]+$")
    """Where people open the pages, for links and behind a proxy."""
    trace_quiet_seconds: float = Field(default=30.0, gt=0, le=86_400)
    """How long an incomplete live trace waits for more spans."""

    @field_validator("tool_effects", mode="before")
    @classmethod
    def _names_and_effects(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if value.lstrip().startswith("{"):
            return json.loads(value)
        pairs = (entry.partition("=") for entry in value.split(",") if entry.strip())
        return {name.strip(): effect.strip().lower() for name, _, effect in pairs}

    @field_validator("redact_patterns", mode="before")
    @classmethod
    def _list_or_one_pattern(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        # `[A-Z]{3}` is one pattern. Only a bracket and a quote open a JSON list.
        return json.loads(value) if value.replace(" ", "").startswith(('["', "[]")) else [value]
