# Sourced by the other scripts. use_venv FOLDER EXTRA makes the environment once, and installs again when setup.cfg changes.
# shellcheck shell=bash

make_venv() {
    local python
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python3.10} ""; do
        [[ $python ]] || { echo "Python 3.10 or later is needed; set PYTHON to one." >&2; exit 1; }
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && break
    done
    "$python" -m venv "$1" || { echo "On Debian and Ubuntu, install python3-venv." >&2; exit 1; }
}

use_venv() {
    local folder=$1 extra=$2 stamp
    stamp="$PWD $extra $(cksum <setup.cfg)"
    if [[ $(cat "$folder/installed" 2>/dev/null) != "$stamp" ]]; then
        echo "Installing rayfleet and Ray into $folder ..." >&2
        # One that works keeps its Python: making it again with another would mix the two.
        "$folder/bin/python" -c 'import pip' 2>/dev/null || make_venv "$folder"
        "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".[$extra]"
        echo "$stamp" >"$folder/installed"
    fi
    PATH=$PWD/$folder/bin:$PATH
}
