"""One tokeniser, one sentence splitter and one masker, and what Failgraph knows of human languages."""

from failgraph.text.masking import is_identifier, mask_dates, mask_template, mask_values
from failgraph.text.splitting import (
    content_words,
    lowered,
    name_words,
    opening,
    sentence_at,
    sentences,
    stem,
    stems,
    words,
)
from failgraph.text.tools import ToolEffect, tool_effect, tool_verb
