# Sourced by the other scripts. use_venv FOLDER EXTRA makes the environment once, and again when setup.cfg changes.
# shellcheck shell=bash

use_venv() {
    local folder=$1 extra=$2 python stamp
    stamp="$PWD $extra $(cksum <setup.cfg)"
    if [[ $(cat "$folder/installed" 2>/dev/null) != "$stamp" ]]; then
        for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python3.10} ""; do
            [[ $python ]] || { echo "Python 3.10 or later is needed; set PYTHON to one." >&2; exit 1; }
            "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && break
        done
        echo "Installing rayfleet and Ray into $folder ..." >&2
        "$python" -m venv "$folder" || { echo "On Debian and Ubuntu, install python3-venv." >&2; exit 1; }
        "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".[$extra]"
        echo "$stamp" >"$folder/installed"
    fi
    PATH=$PWD/$folder/bin:$PATH
}
