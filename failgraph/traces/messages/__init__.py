"""Messages in every dialect. Message lists, transcripts and spans all hold them."""

from failgraph.traces.messages.dialects import add_message, add_messages, dialect_of, is_message
from failgraph.traces.messages.exchanges import add_request, add_response, messages_in
from failgraph.traces.messages.parts import result_text, text_of
