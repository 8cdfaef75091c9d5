"""What agents do between one request and the next, and what it costs them of the cache."""

from typing import Any

from samples import CHAT_TOOLS
from server_process import Server

CHAT = "/v1/chat/completions"


def usage_of(server: Server, **request: Any) -> tuple[int, int]:
    """The tokens of a chat's prompt, and how many of them were cached."""
    usage = server.json(CHAT, {"max_tokens": 1} | request)["usage"]
    return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


def test_a_second_conversation_reads_neither_the_system_text_nor_the_tools(babbler: Server) -> None:
    def ask(question: str) -> tuple[int, int]:
        messages = [{"role": "system", "content": "Work alone. " * 20}, {"role": "user", "content": question}]
        return usage_of(babbler, messages=messages, tools=CHAT_TOOLS)

    ask("Read this. " * 60)
    length, cached = ask("Title?")
    turns = babbler.json("/tokenize", {"content": "<｜User｜>Title?<｜Assistant｜></think>"})["tokens"]
    assert length - cached <= len(turns)
