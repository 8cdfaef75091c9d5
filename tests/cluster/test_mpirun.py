"""The program under a real mpirun, with all ranks on this machine."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import pytest
from server_process import PATIENCE, PROGRAM, ROOT, Server, golden, wait_until

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and Path(PROGRAM).with_name("lockstep-mpi.so").exists()), reason="there is no Open MPI"
)

GOLDENS = sorted(folder.name for folder in (ROOT / "tests/golden").iterdir())
SHARED_MEMORY = ["--mca", "btl", "vader,self"]
TCP = ["--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"]


def mpirun(ranks: int, transport: list[str] = SHARED_MEMORY) -> list[str]:
    anywhere = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    promptly = ["--mca", "odls_base_sigkill_timeout", "0"]  # or a job that fails lingers for a second
    return ["mpirun", *anywhere, *promptly, "--mca", "pml", "ob1", *transport, "-n", str(ranks)]


def run(*command: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def rank_processes(server: Server) -> dict[int, int]:
    """Process ids, by rank."""
    found = {}
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"\nPPid:\t{server.process.pid}\n" in environment.with_name("status").read_text():
                rank = re.findall(rb"OMPI_COMM_WORLD_RANK=(\d+)", environment.read_bytes())[0]
                found[int(rank)] = int(environment.parent.name)
        except OSError:  # it has ended
            pass
    return found


def process_fields(process: int) -> list[str]:
    """Those of /proc/PID/stat from the state on. One that is gone looks dead."""
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ["Z"]


def cpu_seconds(process: int) -> float:
    return sum(map(int, process_fields(process)[11:13])) / os.sysconf("SC_CLK_TCK")


def complete(server: Server, prompt: list[int], **fields: object) -> Any:
    body = {"prompt": prompt, "max_tokens": 24, "seed": 1, "ignore_eos": True, "logprobs": 2} | fields
    return server.json("/v1/completions", body)


@pytest.mark.parametrize("name", GOLDENS)
def test_ranks_give_one_process_s_bytes_and_pass_verify(name: str, tmp_path: Path) -> None:
    model = ["-m", golden(name), "-t", 1, "-dev", "none"]

    def results(folder: Path, *launcher: str) -> tuple[bytes, bytes]:
        files = ["-o", folder / "logits", "--save-state", folder / "state"]
        run(*launcher, PROGRAM, "logits", *model, "--token-file", golden(name).with_name("tokens.txt"), *files)
        return (folder / "logits").read_bytes(), (folder / "state").read_bytes()

    alone = results(tmp_path)

    def launcher(ranks: int, transport: list[str], folder: Path) -> list[str]:
        folder.mkdir()  # of its own, or two jobs race to make and remove one
        return [*mpirun(ranks, transport), "--mca", "orte_tmpdir_base", str(folder)]

    def compare(ranks: int, transport: list[str]) -> None:
        folder = tmp_path / f"compare{ranks}"
        assert results(folder, *launcher(ranks, transport, folder)) == alone

    def verify(ranks: int) -> None:
        done = run(*launcher(ranks, SHARED_MEMORY, tmp_path / f"verify{ranks}"), PROGRAM, "verify", *model)
        assert re.search(r"^\d\d passed, 0 failed$", done.stdout, re.MULTILINE)
        assert re.findall(r"^rank (\d): layers \d+-\d+, ", done.stderr, re.MULTILINE) == list(map(str, range(ranks)))

    with ThreadPoolExecutor(4) as pool:  # a job of a tiny model mostly waits
        list(chain(pool.map(verify, [2, 3]), pool.map(compare, [2, 3], [TCP, SHARED_MEMORY])))


def test_rejected_drafts_leave_no_trace(tmp_path: Path) -> None:
    command = [PROGRAM, "run", "-m", golden("deepseek41"), "-t", 1, "-dev", "none", "-f", ROOT / "LICENSE", "-n", 40]
    command += ["--temp", 0, "--ignore-eos", "--save-state"]
    plain = run(*command, tmp_path / "plain", "--draft", 0)
    drafting = run(*mpirun(3), *command, tmp_path / "drafting", "--draft", 31, "--draft-p-min", 0)
    assert int(re.findall(r"drafted: +(\d+)", drafting.stderr)[0]) > 80
    assert drafting.stdout == plain.stdout
    assert (tmp_path / "drafting").read_bytes() == (tmp_path / "plain").read_bytes()


def test_a_job_of_one_rank_has_all_cores() -> None:
    def host_bytes(*launcher: str) -> Any:  # each thread adds to them
        plan = run(*launcher, PROGRAM, "plan", "-m", golden("llama"), "-dev", "none", "--json")
        return json.loads(plan.stdout)["total_host_bytes"]

    assert host_bytes("mpirun", "--allow-run-as-root", "-n", "1") == host_bytes()


def test_a_rank_of_other_sources_is_refused(tmp_path: Path) -> None:
    other = Path(shutil.copy(PROGRAM, tmp_path))
    other.write_bytes(re.sub(rb"\(sources [0-9a-f]{12}\)", b"(sources 000000000000)", other.read_bytes()))
    shutil.copy(Path(PROGRAM).with_name("lockstep-mpi.so"), tmp_path)
    plan = ["plan", "-m", golden("llama")]
    done = run(*mpirun(1), PROGRAM, *plan, ":", "-n", 1, other, *plan, status=1)
    assert re.search(r"lockstep: rank 1 runs Lockstep .* 0{12}\), and rank 0 runs .*sources [0-9a-f]{12}", done.stderr)


def test_a_rank_with_another_model_or_none_is_refused(tmp_path: Path) -> None:
    altered = bytearray(golden("llama").read_bytes())
    altered[-100] ^= 1
    (tmp_path / "altered.gguf").write_bytes(altered)
    complaints = {"altered.gguf": "rank 1 has another model: .*altered", "none.gguf": "rank 1: .*none.gguf"}
    for file, complaint in complaints.items():
        command = [PROGRAM, "run", "-p", "a", "-n", 1, "-m"]
        done = run(*mpirun(1), *command, golden("llama"), ":", "-n", 1, *command, tmp_path / file, status=1)
        assert re.search(f"lockstep: {complaint}", done.stderr)
        assert done.stdout == ""


def test_perplexity_is_one_process_s_and_imatrix_is_refused(tmp_path: Path) -> None:
    flags = ["-m", golden("qwen3moe"), "-t", 1, "-dev", "none", "-c", 32, "-p", "One, two and three. " * 9]
    assert run(*mpirun(2), PROGRAM, "perplexity", *flags).stdout == run(PROGRAM, "perplexity", *flags).stdout
    assert "under mpirun" in run(*mpirun(2), PROGRAM, "imatrix", *flags, "-o", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_the_program_needs_no_mpi_until_mpirun_starts_it(tmp_path: Path) -> None:
    assert "mpi" not in " ".join(line.split()[0] for line in run("ldd", PROGRAM).stdout.splitlines())
    alone = shutil.copy(PROGRAM, tmp_path)
    assert "install Open MPI" in run(*mpirun(2), alone, "plan", "-m", golden("llama"), status=1).stderr


def test_a_served_job_rests_and_survives_on_disk_when_a_rank_dies(tmp_path: Path) -> None:
    flags = ["-m", golden("deepseek41"), "-dev", "none", "-c", 4096, "-np", 4]
    prompts = [[(position * step) % 200 + 3 for position in range(150 + 9 * step)] for step in range(1, 6)]
    with Server(*flags) as alone:
        expected = [complete(alone, prompt)["choices"] for prompt in prompts]

    with Server(*flags, "--cache-dir", tmp_path, launcher=mpirun(3)) as server, ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda prompt: complete(server, prompt)["choices"], prompts)) == expected
        again = complete(server, prompts[0])
        assert again["choices"] == expected[0]
        assert again["usage"]["prompt_tokens_details"]["cached_tokens"] > 100

        processes = rank_processes(server)
        assert sorted(processes) == [0, 1, 2]

        def all_rest() -> bool:
            before = sum(map(cpu_seconds, processes.values()))
            time.sleep(1)
            return sum(map(cpu_seconds, processes.values())) - before < 0.1

        wait_until(all_rest)
        wait_until(lambda: len(list(tmp_path.rglob("*.page"))) >= 2 * len(prompts))

        generated = server.metric("tokens_predicted_total")
        endless = server.send("/v1/completions", {"prompt": prompts[1], "max_tokens": 3900, "ignore_eos": True})
        wait_until(lambda: server.metric("tokens_predicted_total") > generated + 70)
        os.kill(processes[1], signal.SIGKILL)
        assert server.process.wait(PATIENCE) != 0
        endless.close()
        assert re.search(r"rank 1 .* signal 9", server.log())
        wait_until(lambda: all(process_fields(process)[0] == "Z" for process in processes.values()))

    with Server(*flags, "--cache-dir", tmp_path) as restarted:
        for prompt, choices in zip(prompts, expected, strict=True):
            answer = complete(restarted, prompt)
            assert answer["choices"] == choices
            assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
        assert "warning" not in restarted.log()
