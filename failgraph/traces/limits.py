"""The limits on input. Each stands well above real use."""

from failgraph.graph_schema import TooLarge

MAX_REQUEST_BYTES = 256 * 1024 * 1024
"""A request after decompression. Also one line, one JSON document, and the parts of one run."""

MAX_STEPS = 50_000
MAX_SPANS = 200_000
"""The spans of one trace, or the lines of one transcript."""

MAX_TOOLS = 10_000

MAX_TAGS = 100
MAX_EVIDENCE_LENGTH = 100_000

MAX_DEPTH = 100
"""The nesting of a call's arguments or a tool's schema."""

MAX_DOCUMENT_DEPTH = 128
MAX_VALUES = 8_000_000
"""The values in one JSON document. Each takes far more room in memory than in the file."""

MAX_REPORTED_REJECTIONS = 1_000
MAX_REJECTIONS_IN_A_ROW = 10_000


BLOCK = 1024 * 1024
"""How much is read at once, and so how far past a limit reading can go."""


def megabytes(size: int) -> str:
    return f"{size // 2**20:,} MB" if size >= 2**20 else f"{size:,} bytes"


def check_bytes(size: int, limit: int | None = MAX_REQUEST_BYTES) -> None:
    if limit is not None and size > limit:
        raise TooLarge(f"the input is over the limit of {megabytes(limit)} after decompression")


def check_steps(count: int) -> None:
    if count > MAX_STEPS:
        raise TooLarge(f"the run has more steps than the limit of {MAX_STEPS:,}")
