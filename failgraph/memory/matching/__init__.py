"""Recognise a run, or a piece of text, as a failure that memory already holds."""

from failgraph.memory.matching.exemplars import exemplar_of, forget_exemplars
from failgraph.memory.matching.matcher import Matcher
from failgraph.memory.matching.recognition import Recognition
from failgraph.memory.matching.signatures import Signature, sign
