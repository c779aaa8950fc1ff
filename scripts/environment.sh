# Sourced by scripts/run and scripts/test. `prepare EXTRAS` makes .venv and installs the project in it,
# unless that was done since the dependencies last changed. It sets $root and $bin.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv="$root/.venv"

prepare() {
    local python stamp="$venv/installed-$1" wanted
    if [ ! -f "$venv/pyvenv.cfg" ]; then
        python=${PYTHON:-$(command -v python3 || command -v python || true)}
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "safe-envs needs Python 3.11 or later. Install it, or name it in the variable PYTHON." >&2
            exit 2
        fi
        "$python" -m venv "$venv" || { rm -f "$venv/pyvenv.cfg"; exit 2; }
    fi
    bin="$venv/bin"
    [ -d "$bin" ] || bin="$venv/Scripts"

    wanted=$(cat "$root/pyproject.toml" "$root/scripts/constraints.txt" | cksum)
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing safe-envs[$1] in $venv. This takes a few minutes, once." >&2
        # torch goes first and by its exact version, so that nothing else picks a build for it.
        "$bin/python" -m pip install --quiet --constraint "$root/scripts/constraints.txt" torch==2.13.0 >&2
        "$bin/python" -m pip install --quiet --constraint "$root/scripts/constraints.txt" --editable "$root[$1]" >&2
        echo "$wanted" >"$stamp"
    fi
}
