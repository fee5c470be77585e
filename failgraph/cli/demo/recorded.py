"""Answer the demo's questions from replies that a model once gave.

There is one recording for each script. It is found by the run that is asked about, and not by the prompt's
wording, and that run's own order number, item, city and price are filled in.
"""

import json
from pathlib import Path

from failgraph.cli.demo.conversations import Chat
from failgraph.cli.demo.shop import Conversation, conversations
from failgraph.llm import LlmClient, LlmSettings, RejectedReply, estimate_tokens
from failgraph.llm.client import Completion
from failgraph.llm.dialect import Prompt

REPLIES = Path(__file__).with_name("replies.json")


def blanks(chat: Chat) -> dict[str, str]:
    """What differs between the runs of one script."""
    return {
        "<order>": chat.order,
        "<guess>": chat.guess,
        "<item>": chat.item,
        "<city>": chat.city,
        "<price>": f"{chat.price:.2f}",
        "<total>": str(chat.price),
    }


def conversation_in(prompt: Prompt, among: list[Conversation]) -> Conversation | None:
    steps = prompt.material.rpartition("# Run\n")[2]
    for one in among:
        if one.chat.item in steps and (one.chat.order in steps or one.chat.guess in steps):
            return one
    return None


class RecordedClient(LlmClient):
    """It opens no connection."""

    def __init__(self) -> None:
        super().__init__(LlmSettings(model="recorded replies"))
        self._replies, self._conversations = json.loads(REPLIES.read_bytes()), conversations()

    def complete(self, prompt: Prompt) -> Completion:
        asked = conversation_in(prompt, self._conversations) if prompt.name == "reading" else None
        reply = self._replies.get(asked.script.__name__ if asked else prompt.name)
        if reply is None:
            raise RejectedReply("the demo has no recorded reply for this")
        text = json.dumps(reply)
        for blank, value in blanks(asked.chat).items() if asked else ():
            text = text.replace(blank, value)
        return Completion(text, estimate_tokens(prompt.instructions, prompt.material), estimate_tokens(text))
