#!/bin/sh
# The image's entry point. All that is written goes to /tmp, so the rest may be read-only.
set -eu
bin=$(dirname "$0")
export PATH="$bin:$PATH" HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels
export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
export PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false

# numba reads compiled kernels only from a folder that it can write to.
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$bin/../kernels/." "$NUMBA_CACHE_DIR"
exec "$@"
