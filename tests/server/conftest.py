from collections.abc import Iterator
from pathlib import Path

import pytest
from samples import CALL_PIECES, CONTEXT, GREETING_PIECES, REASONING_PIECES
from scripted_model import CHAT_FORMAT, write_scripted_model
from server_process import Server, golden


@pytest.fixture(scope="session")
def talker_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_scripted_model(tmp_path_factory.mktemp("model") / "talker.gguf", REASONING_PIECES, GREETING_PIECES)


@pytest.fixture(scope="session")
def talker(talker_file: Path) -> Iterator[Server]:
    """Thinks REASONING if it may, and says GREETING."""
    with Server("-m", talker_file, "-c", CONTEXT, *CHAT_FORMAT) as server:
        yield server


@pytest.fixture(scope="session")
def caller(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Thinks REASONING if it may, says PREAMBLE, and makes CALLS."""
    file = write_scripted_model(tmp_path_factory.mktemp("model") / "caller.gguf", REASONING_PIECES, CALL_PIECES)
    with Server("-m", file, "-c", CONTEXT, *CHAT_FORMAT) as server:
        yield server


@pytest.fixture(scope="session")
def babbler() -> Iterator[Server]:
    """Has random weights, so that its bytes depend on all of the prompt and are seldom UTF-8."""
    with Server("-m", golden("deepseek4"), "-c", CONTEXT, *CHAT_FORMAT) as server:
        yield server
