"""Files and spans in, redacted runs out."""

from failgraph.traces.decoding import decode_text, parse_json
from failgraph.traces.export import dump_run, to_native
from failgraph.traces.files.file_set import NO_RUN, read_runs
from failgraph.traces.files.folders import read_path, read_paths, read_uploads
from failgraph.traces.limits import MAX_DEPTH, MAX_REQUEST_BYTES, MAX_SPANS, MAX_STEPS
from failgraph.traces.outcomes import known_outcome
from failgraph.traces.readers import LoggedCall, RunPart
from failgraph.traces.readers.registry import format_names
from failgraph.traces.redaction import Redactor
from failgraph.traces.sessions import JoinedRun, call_keys, is_trace, join_sessions
from failgraph.traces.spans.assembly import assemble_trace
from failgraph.traces.spans.otlp import decode_otlp
from failgraph.traces.spans.span import Span, is_complete
from failgraph.traces.tool_specs import read_tools
