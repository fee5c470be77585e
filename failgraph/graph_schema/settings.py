"""Read settings from `FAILGRAPH_*` variables."""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_settings import BaseSettings

from failgraph.graph_schema.errors import InvalidInput

S = TypeVar("S", bound=BaseSettings)


def load_settings(kind: type[S], **overrides: Any) -> S:
    """Raises `InvalidInput`, which names the variable and not its value."""
    try:
        return kind(**overrides)
    except ValidationError as error:
        problem = error.errors()[0]
        variable = f"{kind.model_config.get('env_prefix')}{''.join(map(str, problem['loc'][:1]))}".upper()
        raise InvalidInput(f"{variable}: {problem['msg'].removeprefix('Value error, ')}") from None
