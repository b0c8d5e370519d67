# Sourced by the scripts beside it. `prepare TARGET` installs the project in .venv, again only if pyproject.toml changed.
project=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
venv=$project/.venv

prepare() {
    stamp=$venv/installed$1
    cmp -s "$project/pyproject.toml" "$stamp" && return
    echo "Installing ptopass in $venv" >&2
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$project$1" >&2
    # As pip does for a wheel: without bytecode, start-up is far slower wherever Python may not write it.
    "$venv/bin/python" -m compileall -q "$project/ptopass" "$project/ptopass/dialects" "$project/ptopass/passes" >&2
    cp "$project/pyproject.toml" "$stamp"
}
