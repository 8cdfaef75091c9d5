"""Makes both packages, unpacks them outside the checkout, and uses them as their users would."""

import os
import pty
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["LOCKSTEP_BUILD"])
MODEL = SOURCE / "tests/golden/deepseek2-q4km/model.gguf"
PROMPT = "Once upon"


def run(*command: object, **variables: object) -> str:
    environment = {**os.environ, "LD_LIBRARY_PATH": "", **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run([str(word) for word in command], env=environment, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def need(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"there is no {program}")


def pack(generator: str, pattern: str, folder: Path) -> Path:
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    shutil.rmtree(folder / "_CPack_Packages")
    (package,) = folder.glob(pattern)
    return package


@pytest.fixture(scope="session")
def tarball_root(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("tarball")
    run("tar", "-xf", pack("TGZ", "*.tar.gz", folder), "-C", folder)
    (root,) = (path for path in folder.iterdir() if path.is_dir())
    return root.rename(folder / "moved elsewhere")


@pytest.fixture(scope="session")
def deb(tmp_path_factory: pytest.TempPathFactory) -> Path:
    need("dpkg-deb", "dpkg-shlibdeps", "file")
    return pack("DEB", "lockstep_*.deb", tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="session")
def deb_root(deb: Path) -> Path:
    run("dpkg-deb", "-x", deb, deb.parent / "root")
    return deb.parent / "root/usr"


@pytest.fixture(params=["tarball_root", "deb_root"])
def root(request: pytest.FixtureRequest) -> Path:
    return Path(request.getfixturevalue(request.param))


def continuation(program: Path, seed: int, **variables: object) -> str:
    return run(program, "run", "-m", MODEL, "-p", PROMPT, "-n", 32, "-s", seed, **variables)


def test_the_program_runs_as_in_the_checkout(root: Path) -> None:
    assert continuation(root / "bin/lockstep", 1) == continuation(BUILD / "bin/lockstep", 1)
    version = run(root / "bin/lockstep", "--version").split()[1]
    assert list(root.glob(f"lib*/**/liblockstep.so.{version}"))


def test_binaries_run_on_the_cxx_runtime_that_the_deb_asks_for(root: Path, tmp_path: Path) -> None:
    need("dpkg-query")
    (packaged,) = re.findall(r".*/libstdc\+\+\.so\.6\.[\d.]+$", run("dpkg-query", "-L", "libstdc++6"), re.MULTILINE)
    (tmp_path / "libstdc++.so.6").symlink_to(packaged)
    for binary in [*root.glob("bin/*"), *root.glob("lib*/**/*.so*")]:
        assert "not found" not in run("ldd", binary, LD_LIBRARY_PATH=tmp_path), binary
    assert continuation(root / "bin/lockstep", 1, LD_LIBRARY_PATH=tmp_path) == continuation(BUILD / "bin/lockstep", 1)


def test_binaries_need_nothing_of_the_checkout_of_mpi_or_of_a_driver(root: Path) -> None:
    libraries = [path for path in root.glob("lib*/**/*.so*") if not path.is_symlink()]
    for binary in [root / "bin/lockstep", *libraries]:
        for run_path in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run("readelf", "-d", binary)):
            assert all(entry.startswith("$ORIGIN") for entry in run_path.split(":")), binary
        assert not re.search(r"not found|/\.deps/|libmpi|libcuda", run("ldd", binary)), binary


def test_quantize_finds_the_included_quantisers(root: Path, tmp_path: Path) -> None:
    if not (SOURCE / ".deps/lib/libggml-base.so.0").exists():
        pytest.skip("there is no libggml-base in .deps/")
    assert list(root.glob("lib*/**/lockstep/libggml-base.so.0"))
    run(root / "bin/lockstep", "quantize", SOURCE / "tests/golden/llama/model.gguf", tmp_path / "out.gguf", "Q4_0")
    assert "Q4_0" in run(root / "bin/lockstep", "inspect", tmp_path / "out.gguf")


def test_the_built_program_takes_no_library_from_the_current_folder() -> None:
    (run_path,) = re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run("readelf", "-d", BUILD / "bin/lockstep"))
    assert "" not in run_path.split(":")


def test_the_library_exports_its_header_and_nothing_else(tarball_root: Path) -> None:
    (library,) = tarball_root.glob("lib*/**/liblockstep.so")
    header = re.sub(r"//.*", "", (tarball_root / "include/lockstep.h").read_text())
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert sorted(exported) == sorted(re.findall(r"(lockstep_\w+)\(", header))
    assert re.search(r"SONAME.*\[liblockstep\.so\.\d", run("readelf", "-d", library))


def check_example(example: Path, root: Path) -> None:
    assert run(example, MODEL, PROMPT) == "".join(continuation(root / "bin/lockstep", seed) for seed in (1, 2))


def test_the_example_builds_with_cmake(tarball_root: Path, tmp_path: Path) -> None:
    sources = tarball_root / "share/doc/lockstep/examples"
    run("cmake", "-S", sources, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tarball_root}")
    run("cmake", "--build", tmp_path)
    check_example(tmp_path / "complete", tarball_root)


def test_the_example_builds_with_pkg_config(root: Path, tmp_path: Path) -> None:
    need("pkg-config")
    (folder,) = root.glob("lib*/**/pkgconfig")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "lockstep", PKG_CONFIG_PATH=folder))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]
    source = root / "share/doc/lockstep/examples/complete.c"
    run("cc", *strict, source, *flags, f"-Wl,-rpath,{folder.parent}", "-o", tmp_path / "complete")
    check_example(tmp_path / "complete", root)


def test_every_pinned_library_has_its_licence(root: Path) -> None:
    documents = root / "share/doc/lockstep"
    pins = set(re.findall(r"- (\S+)=", (SOURCE / "environment.yml").read_text())) - {"gtest"}
    assert pins
    for pin in pins:
        assert "copyright" in (documents / f"licenses/{pin}.txt").read_text().lower()
        assert f"licenses/{pin}.txt" in (documents / "NOTICE.md").read_text()


def test_the_deb_asks_only_for_what_it_does_not_hold(deb: Path) -> None:
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libstdc++6" in depends
    assert not re.search("mpi|cuda|nvidia|fmt|hwy|pcre", depends)


COMPLETIONS = {
    "lockstep tokeni": "lockstep tokenize",
    "lockstep run --ignore-e": "lockstep run --ignore-eos",
    "lockstep run -ctk q8": "lockstep run -ctk q8_0",
    "lockstep chat --reasoning=a": "lockstep chat --reasoning=auto",
    "lockstep run -p 'a b' -m my": "lockstep run -p a b -m my model.gguf",
    "lockstep run --model=my": "lockstep run --model=my model.gguf",
    "lockstep serve --cache-dir m": "lockstep serve --cache-dir more/",
}

SHELLS = {
    "bash": (["--norc"], "source {}/bash-completion/completions/lockstep"),
    "zsh": (["-f"], "fpath+=({}/zsh/vendor-completions); bindkey -e; autoload compinit; compinit -u -D"),
    "fish": (["--no-config"], "source {}/fish/vendor_completions.d/lockstep.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(shell: str, tarball_root: Path, tmp_path: Path) -> None:
    need(shell)
    (tmp_path / "my model.gguf").touch()
    (tmp_path / "more").mkdir()
    flags, setup = SHELLS[shell]
    # After each tab, Ctrl-A goes to the start of the line, to print its words instead of running them.
    lines = [setup.format(shlex.quote(str(tarball_root / "share")))]
    lines += [f"{typed}\t\x01echo >>.lines " for typed in COMPLETIONS] + ["exit", ""]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, "\n".join(lines).encode())
    environment = {"PATH": f"{tarball_root}/bin:{os.environ['PATH']}", "HOME": str(tmp_path / ".home"), "TERM": "xterm"}
    command = ["setsid", "--ctty", shell, *flags, "-i"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, cwd=tmp_path, env=environment):
        os.close(terminal)
        with pytest.raises(OSError):  # as soon as the shell has gone
            while os.read(keyboard, 4096):
                pass
    os.close(keyboard)
    completed = (tmp_path / ".lines").read_text().splitlines()
    assert [line.rstrip("/") for line in completed] == [line.rstrip("/") for line in COMPLETIONS.values()]
