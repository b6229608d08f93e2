#!/bin/sh
# The image's install steps: sh deploy/install.sh DIRECTORY [PACKAGE]...
set -eu
deploy=$(dirname "$(realpath "$0")") home=$(realpath -m "$1")
shift

python3 -m venv "$home"
"$home/bin/python" -m pip install --quiet --no-cache-dir --no-deps -r "$deploy/requirements.txt"
"$home/bin/python" -m pip install --quiet --no-cache-dir --no-deps --force-reinstall "$deploy/.."
if [ $# -gt 0 ]; then
    "$home/bin/python" -m pip install --quiet --no-cache-dir -c "$deploy/requirements.txt" "$@"
fi
"$home/bin/python" -m pip check
install -m 755 "$deploy/enter.sh" "$home/bin/enter"

# numba trusts a kernel only if its source's time is unchanged, and an image keeps whole seconds.
find "$home"/lib/*/site-packages/gapmend -name '*.py' -exec touch -d 2000-01-01 {} +
"$home/bin/python" -m compileall -q "$home"/lib/*/site-packages/gapmend
rm -rf "$home/kernels"
NUMBA_CACHE_DIR="$home/kernels" "$home/bin/gapmend" compile
chmod -R a+rX "$home/kernels"
