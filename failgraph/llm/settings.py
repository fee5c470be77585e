"""The FAILGRAPH_LLM_* variables."""

import os
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

_OLLAMA_PORT, _OLLAMA_CONTEXT = 11434, 4096


class LlmSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FAILGRAPH_LLM_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    model: str | None = None
    """The model, or on Azure the deployment. Without it, no LLM is used."""
    base_url: str | None = None
    """An OpenAI-compatible server. By default, OpenAI."""
    api_key: SecretStr | None = None
    """Its key."""
    api_version: str | None = None
    """Selects Azure OpenAI."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Sent only when set."""
    context_tokens: int = Field(default=64_000, ge=2048)
    """The most for a prompt and its reply. On Ollama's port the default is 4,096."""
    reply_tokens: int = Field(default=16_000, ge=64)
    """The most that one reply may take, reasoning included. It never gets over a third of the context."""
    timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    """Seconds for one question, retries included."""
    parallel: int = Field(default=16, ge=1, le=256)
    """The most requests that one process has open. For a local server, its slots."""
    daily_calls: int = Field(default=500, ge=0)
    """The most calls for one agent in any 24 hours, over all processes."""
    retries: int = Field(default=2, ge=0)
    """After a lost connection, HTTP 429 or a server error."""
    pause: float = Field(default=30, gt=0, allow_inf_nan=False)
    """Seconds for which a server that is down is left alone. It doubles while the outage lasts."""
    budget: int | None = Field(default=None, ge=0)
    """The tokens that one process may spend. Replies under way can pass it."""

    @property
    def url(self) -> str:
        """Where prompts go. Like OpenAI's own SDK, this follows `OPENAI_BASE_URL`."""
        return self.base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"

    @property
    def context(self) -> int:
        """Ollama cuts a long prompt in silence, so on its port the default is its own smallest."""
        is_guess = "context_tokens" not in self.model_fields_set
        return (
            _OLLAMA_CONTEXT if is_guess and urlsplit(self.url).port == _OLLAMA_PORT else self.context_tokens
        )

    @property
    def inherited(self) -> list[str]:
        """Those of OpenAI's own variables that decide where prompts go, and on whose account."""
        names = () if self.base_url else ("OPENAI_BASE_URL", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
        return [name for name in names if os.environ.get(name)]

    def describe(self) -> str:
        """The model and the endpoint, without a password or a query."""
        parts = urlsplit(self.url)
        endpoint = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        sources = [name if name.endswith("URL") else f"{name}={os.environ[name]}" for name in self.inherited]
        return f"{self.model} at {endpoint}" + f" (from {', '.join(sources)})" * bool(sources)

    @field_validator("model", "base_url", "api_key", "api_version", mode="before")
    @classmethod
    def _blank_is_unset(cls, value: object) -> object:
        return (value.strip() or None) if isinstance(value, str) else value

    @field_validator("api_key")
    @classmethod
    def _fits_in_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not (key.get_secret_value().isascii() and key.get_secret_value().isprintable()):
            raise ValueError("a key must be one line of ASCII")
        return key

    @field_validator("base_url")
    @classmethod
    def _is_an_http_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be a URL such as http://localhost:11434/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("api_version")
    @classmethod
    def _azure_has_an_endpoint(cls, version: str | None, info: ValidationInfo) -> str | None:
        if version and not info.data.get("base_url"):
            raise ValueError("needs the Azure endpoint in FAILGRAPH_LLM_BASE_URL")
        return version
