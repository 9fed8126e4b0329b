#!/bin/sh
# Creates .venv with the Python in .python-version, or replaces it if it is stale. Arguments are extras to install.
set -eu
cd "$(dirname "$0")/.."

python_version=$(cat .python-version)
extras=$(echo dev "$@" | tr ' ' ,)
stamp=".venv/.installed-$extras"
expected_stamp=$( (pwd -P && cat .python-version pyproject.toml constraints.txt) | cksum)

# A .venv that was moved, or whose interpreter was removed or has another version, cannot be updated in place.
is_venv_usable() {
  grep -qsF "$(pwd -P)/.venv" .venv/bin/activate &&
    .venv/bin/python -c "import sys; sys.exit(not sys.version.startswith('$python_version.'))" 2>/dev/null
}

if is_venv_usable && [ -x .venv/bin/evalharness ] && [ "$(cat "$stamp" 2>/dev/null)" = "$expected_stamp" ]; then
  exit 0
fi

uv=$(command -v uv) || {
  bootstrap=$(mktemp -d)
  trap 'rm -rf "$bootstrap"' EXIT
  # Outside the checkout, where pyenv's python3 does not depend on the version in .python-version being installed.
  if ! log=$(cd "$bootstrap" && "${PYTHON:-python3}" -m venv . 2>&1 && bin/python -m pip install uv 2>&1); then
    printf '%s\nCannot install uv with pip. Install it (https://docs.astral.sh/uv/) and run this again.\n' "$log" >&2
    exit 1
  fi
  uv="$bootstrap/bin/uv"
}

if ! is_venv_usable; then
  echo "Creating .venv with Python $python_version" >&2
  rm -rf .venv
  "$uv" venv --quiet --seed --no-project --python "$python_version" "$(pwd -P)/.venv"
fi
echo "Installing evalharness and its dependencies into .venv (several GB, most of it PyTorch)" >&2
"$uv" pip install --quiet --compile-bytecode --python .venv --constraints constraints.txt \
  --reinstall-package evalharness --editable ".[$extras]"
# Written last, so that an interrupted installation is resumed.
echo "$expected_stamp" >"$stamp"
