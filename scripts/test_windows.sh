#!/usr/bin/env bash
# Run the tests on real Windows CPython from Linux, under Wine.
#
#   scripts/test_windows.sh [PYTEST_ARG...]     install what is missing, then run pytest
#   scripts/test_windows.sh --python [ARG...]   run python.exe ARG... instead
#
# WINDOWS_PYTHON picks the version (3.11). WINDOWS_PACKAGES replaces the packages to install, which are
# the project with its test extra. Everything lives in WINDOWS_CACHE (~/.cache/winsafe_mp).
# WINDOWS_CORE keeps Wine on one core, where its calls to its own server cost half as much.
# WINDOWS_QUICK leaves out Wine's mount manager, which every stat() asks. That halves the time of an import,
# but drives then have no serial number and no device name.
# WINDOWS_VENV names a venv that this Python has made. Its python.exe runs instead, and nothing is installed.
# It needs x86-64, micromamba and python3, and installs Debian's Wine if it is run as root.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${WINDOWS_PYTHON:-3.11}
cache=${WINDOWS_CACHE:-$HOME/.cache/winsafe_mp}
python_home=$cache/$version
wine=/usr/lib/wine/wine64

export WINEPREFIX=$cache/wine-$version WINEDEBUG=-all
overrides=(
  'ucrtbase=n,b'   # NumPy wants Microsoft's runtime.
  'winedbg.exe=d'  # A crash must just exit.
  'wbemprox=d'     # Wine's WMI crashes `platform` on Python 3.12 and later.
  'explorer.exe=d' # It would inherit the pipes of whichever program first needs it, and keep them open.
)
[[ -z ${WINDOWS_QUICK:-} ]] || overrides+=('mountmgr.sys=d')
WINEDLLOVERRIDES=$(IFS=';' && echo "${overrides[*]}")
export WINEDLLOVERRIDES
export LC_ALL=C.UTF-8        # Or Wine cannot store a file name that is not ASCII.
export KMP_AFFINITY=disabled # Wine reports no CPU topology to torch's OpenMP.
export WINEPATH="Z:$python_home/Library/bin"
unset PYTHONDONTWRITEBYTECODE # Every worker would compile its imports again.

set_up() {
  # Without the preloader, about one process in 10,000 finds its heap on an address that Wine needs (WinError 1359).
  if [[ ! -x $wine || ! -x $wine-preloader ]]; then
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends wine64 wine64-preloader wine >/dev/null
  fi
  if [[ ! -e $WINEPREFIX/ready ]]; then
    "$wine" wineboot --init
    "$wine" winecfg -v win10
    touch "$WINEPREFIX/ready"
  fi
  if [[ ! -x $cache/uv/bin/uv ]]; then
    python3 -m venv "$cache/uv"
    "$cache/uv/bin/pip" install --quiet uv
  fi
  if [[ ! -e $python_home/ready ]]; then
    rm -rf "$python_home"
    micromamba create --quiet --yes --platform win-64 --channel conda-forge --prefix "$python_home" "python=$version"
    rm -rf "${python_home:?}/lib" # It holds only pip, and Wine would take it for Lib.
    touch "$python_home/ready"
  fi
  # The project itself is used from this folder, so only what it requires is installed.
  read -ra packages <<<"${WINDOWS_PACKAGES:-torch==2.13.0 --extra test}"
  "$cache/uv/bin/uv" pip install --quiet --python-platform windows --python-version "$version" \
    --target "$python_home/Lib/site-packages" --requirements setup.cfg "${packages[@]}"
}

if [[ -n ${WINDOWS_VENV:-} ]]; then
  python=$WINDOWS_VENV/Scripts/python.exe
else
  python=$python_home/python.exe
  mkdir -p "$cache"
  (flock 9 && set_up 9>&-) 9>"$cache/lock" </dev/null 2>&1 >/dev/null | { grep -v '^wine: ' >&2 || true; }
fi

if [[ ${1:-} == --python ]]; then shift; else set -- -m pytest "$@"; fi
[[ -z ${WINDOWS_CORE:-} ]] || taskset --pid --cpu-list "$WINDOWS_CORE" $$ >/dev/null
# Starting Wine's services takes seconds, so keep them up for a while after the last process.
/usr/lib/wine/wineserver -p30 </dev/null >/dev/null 2>&1 || true # It fails if one is up already.
"$wine" cmd /c exit </dev/null >/dev/null 2>&1 # Or the services would inherit the pipe below.
# Its standard streams must be pipes: Windows Python cannot use a Linux file or terminal.
PYTHONPATH="Z:$PWD" "$wine" "$python" "$@" </dev/null 2>&1 | cat
