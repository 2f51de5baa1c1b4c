#!/usr/bin/env bash
# Runs pytest on another platform than the usual one. It needs micromamba, and for Windows Debian's wine and wine64.
#
#   tools/platforms.sh windows|newest|lowest [PYTEST_ARGUMENT...]
#
#   windows   Python 3.12 for Windows, under Wine
#   newest    the newest Python of conda-forge, with the newest packages
#   lowest    Python 3.11, with the lowest versions that pyproject.toml allows
#
# Each is installed once, into .venv-PLATFORM. Delete that folder to install it anew.
set -euo pipefail
cd "$(dirname "$0")/.."

platform=${1:-}
home=$PWD/.venv-$platform
test_packages=(pytest pytest-xdist hypothesis psutil tensorstore)

create() { micromamba create --yes --quiet --channel conda-forge --prefix "$@"; }
install() { "$home/uv/bin/uv" pip install --quiet "$@"; }

install_windows() {
    create "$home/python" --platform win-64 python=3.12
    rm "$home/python/DLLs/_wmi.pyd"  # It does not work in Wine, and `platform` does without it.
    local packages=$home/python/Lib/site-packages
    install --target "$packages" --python-platform windows --python-version 3.12 \
        --requirements pyproject.toml --extra all "${test_packages[@]}" torch==2.13.0
    install --target "$packages" --no-deps --editable .  # For its metadata. The C kernel is not built for Windows.
    # Wine 8 lacks the calls behind these two. shutil does without the first, and a DataLoader's worker needs the second.
    echo 'import _winapi; del _winapi.CopyFile2' >"$packages/wine.pth"
    echo 'import os; os.getppid = lambda: __import__("psutil").Process().ppid()' >>"$packages/wine.pth"
    rm -r "$packages"/obstore*  # It needs a DLL that Wine 8 lacks, so the tests of buckets skip.
    winecfg -v win10
}

install_newest() {
    create "$home/python" python
    install --python "$home/python" --editable . "${test_packages[@]}"
    for extra in images video hdf5 arrow protobuf ros umi remote hub; do
        install --python "$home/python" --only-binary :all: --requirements pyproject.toml --extra "$extra" 2>/dev/null ||
            echo "The extra '$extra' has no wheels for this Python yet, so the tests that need it will skip."
    done
}

install_lowest() {
    create "$home/python" python=3.11 pytorch-cpu=2.4  # The one on PyPI brings gigabytes of CUDA.
    install --python "$home/python" "${test_packages[@]}"
    install --python "$home/python" --resolution lowest-direct --upgrade --editable '.[all]'
}

case $platform in
    windows)
        export WINEPREFIX=$home/wine WINEDEBUG=-all
        # Take Microsoft's C library, and leave out .NET, HTML, the debugger, and a driver that slows every stat.
        export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml,winedbg.exe,mountmgr.sys=d'
        export KMP_AFFINITY=disabled  # PyTorch's OpenMP would ask for the NUMA nodes, which Wine cannot tell.
        ;;
    newest | lowest) ;;
    *) echo "usage: $0 windows|newest|lowest [PYTEST_ARGUMENT...]" >&2; exit 2 ;;
esac
shift

if [[ ! -e $home/installed ]]; then
    rm -rf "$home"
    create "$home/uv" uv
    "install_$platform"
    touch "$home/installed"
fi

if [[ $platform == windows ]]; then
    # Python finds no usable console in Wine, so its input is empty and its output a pipe.
    PYTHONPATH=Z:$PWD WINEPATH=Z:$home/python/Library/bin wine "$home/python/python.exe" -m pytest "$@" </dev/null 2>&1 | cat
elif [[ $platform == newest ]]; then
    "$home/python/bin/python" -m pytest -p tools.skip_missing "$@"
else
    "$home/python/bin/python" -m pytest "$@"
fi
