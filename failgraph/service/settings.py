"""Settings, from `FAILGRAPH_*` variables or from keyword arguments."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from failgraph.graph_schema import DEFAULT_TEAM
from failgraph.text import ToolEffect


class Settings(BaseSettings):
    """`docs/configuration.md` explains each one."""

    model_config = SettingsConfigDict(
        env_prefix="FAILGRAPH_", env_ignore_empty=True, str_strip_whitespace=True
    )

    store: str = "~/.failgraph"
    graph: str | None = None
    neo4j_user: str = "neo4j"
    neo4j_password: SecretStr | None = None
    neo4j_database: str | None = None
    team: str = Field(default=DEFAULT_TEAM, min_length=1, max_length=256)
    url: str | None = None
    api_key: SecretStr | None = None
    bootstrap_key: SecretStr | None = Field(default=None, min_length=16)
    embedding_model: str | None = None
    constraints: Path | None = None
    tool_effects: Annotated[dict[str, ToolEffect], NoDecode] = {}
    redact: bool = True
    redact_patterns: Annotated[list[str], NoDecode] = []
    min_runs: int = Field(default=20, ge=1)
    false_alarm_rate: float = Field(default=0.05, gt=0, le=0.25)
    guard_disturb_rate: float = Field(default=0.04, ge=0, le=0.25)
    screen_budget: int = Field(default=400, ge=0)
    max_cost_increase: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    judge_sample: float = Field(default=0.0, ge=0, le=1)
    workers: int | None = Field(default=None, ge=1, le=256)
    max_backlog: int = Field(default=20_000, ge=1)
    passed_days: float | None = Field(default=None, ge=0, le=36_500)
    passed_sample: float = Field(default=0.1, ge=0, le=1)
    join_sessions: bool = True
    alert_quiet_seconds: float = Field(default=600.0, ge=0, le=86_400)
    alert_timeout: float = Field(default=15.0, gt=0, le=300)
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s<>|]+$")
    trace_quiet_seconds: float = Field(default=30.0, gt=0, le=86_400)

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
