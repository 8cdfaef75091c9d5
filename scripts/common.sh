# shellcheck shell=bash
# Installation steps that the other scripts share. Sourcing this file enters the project's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CMAKE_BUILD_PARALLEL_LEVEL=$jobs

has() { command -v "$1" >/dev/null; }

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "Installing $*"
  if has apt-get && has "${apt[0]}"; then
    # One unreachable source fails the update, though the others may have all that is needed.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --no-install-recommends "$@" && return
  fi
  echo "Cannot install these Debian packages: $*. Install them or their equivalents, then try again."
  return 1
}

# need_programs PROGRAM...: installs the missing ones.
need_programs() {
  local program missing=()
  for program; do
    has "$program" && continue
    case $program in
      ninja) missing+=(ninja-build) ;;
      dpkg-shlibdeps) missing+=(dpkg-dev) ;;
      *) missing+=("$program") ;;
    esac
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# need_python_packages FILE: installs a requirements file into .venv/, unless that has been done.
need_python_packages() {
  local installed=.venv/${1##*/}
  cmp -s "$1" "$installed" && return
  python3 -c 'import ensurepip, venv' 2>/dev/null || apt_install python3-venv
  python3 -m venv .venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check -r "$1" || return
  cp "$1" "$installed"
}

# The NAME=VERSION entries of environment.yml.
library_pins() { sed -n 's/^ *- *\([^ ]*=[^ ]*\).*/\1/p' environment.yml; }

libraries_match() {
  local pin
  for pin in $(library_pins); do
    compgen -G ".deps/conda-meta/${pin/=/-}-*.json" >/dev/null || return 1
  done
}

# ggml's block quantisers, which `quantize` loads when it runs. They are one library of a 100 MB package.
# The packages include it only if it was there when CMake last ran.
quantisers_pin='llama.cpp ==9222 cpu*'
install_quantisers() {
  local library=lib/libggml-base.so.0 package=.deps/llama.cpp
  [[ -f .deps/$library ]] && grep -qsxF "$quantisers_pin" .deps/quantisers.pin && return
  echo "Installing $library of $quantisers_pin into .deps/"
  need_python_packages scripts/requirements-setup.txt &&
    .venv/bin/python scripts/install_libraries.py $package "$quantisers_pin" &&
    install -D $package/$library .deps/$library &&
    echo "$quantisers_pin" >.deps/quantisers.pin &&
    rm -f build/build.ninja
  local status=$?
  rm -rf $package
  return $status
}

# The program builds without these, so a failure is only reported.
want_optional_libraries() {
  if ! "${CXX:-g++}" -E -x c++ -include curl/curl.h -include openssl/evp.h /dev/null &>/dev/null; then
    apt_install libcurl4-openssl-dev libssl-dev ca-certificates || echo "Going on without model downloads."
  fi
  if ! "${CXX:-g++}" -E -x c++ -include histedit.h /dev/null &>/dev/null; then
    apt_install libedit-dev || echo "Going on without line editing."
  fi
}

# The module that links MPI is built only if Open MPI was there when CMake last ran.
need_open_mpi() {
  if ! { has mpirun && has mpicxx && mpicxx -E -x c++ -include mpi.h /dev/null &>/dev/null; }; then
    apt_install openmpi-bin libopenmpi-dev || return
  fi
  grep -qs lockstep-mpi.so build/build.ninja || rm -f build/build.ninja
}

# These are not installed here, since a system's own packages may be too old. CMake checks both versions.
need_toolchain() {
  has "${CXX:-g++}" && has cmake && return
  echo "Install GCC 16 and CMake 4.4, or later ones, then try again."
  return 1
}

# The option that makes clang use the C++ library of our GCC, which need not be the system's.
gcc_for_clang() { echo "--gcc-install-dir=$(dirname "$("${CXX:-g++}" -print-libgcc-file-name)")"; }

# With a compiler, CMake, Ninja and a matching .deps/ at hand, this uses neither apt nor the network.
need_build_environment() {
  need_toolchain
  need_programs ninja
  libraries_match && return

  need_python_packages scripts/requirements-setup.txt
  local pins
  mapfile -t pins < <(library_pins)
  echo "Installing ${pins[*]} into .deps/"
  .venv/bin/python scripts/install_libraries.py .deps "${pins[@]}"
  # Packaged headers have old dates, so Ninja would not notice that they changed.
  if [[ -f build/build.ninja ]]; then
    ninja -C build -t clean
    rm build/build.ninja
  fi
}

# configure_sanitized KIND [CMAKE_OPTION...]: makes build-KIND/, where KIND is a value of LOCKSTEP_SANITIZE.
configure_sanitized() {
  cmake -B "build-$1" -G Ninja -DLOCKSTEP_SANITIZE="$1" -DLOCKSTEP_CUDA=OFF \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 "${@:2}" >/dev/null
}
