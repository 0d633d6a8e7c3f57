#!/usr/bin/env bash
# Stores what the `farm` on PATH writes, for every later version to open: a result file, and a ledger that holds that
# finished run and the same run still waiting.
#
#   write.sh FOLDER MATRIX_OR_SCRIPT...
#
# Put Redis 6.2 first on PATH, since every later Redis and Valkey reads its dumps. Never rewrite a stored folder.
set -euo pipefail
mkdir "$1"
out=$(realpath "$1")
shift
work=$(mktemp -d)
export FARM_HOME=$work/home FARM_USER=stored
cp "$(dirname "$0")"/*.{py,toml} "$work"
cd "$work"
trap 'farm server stop; rm -rf "$work"' EXIT

for matrix in "$@"; do farm run "$matrix" --cpus 1 -o "$out/${matrix%.*}.parquet" || [ $? = 1 ]; done
for matrix in "$@"; do farm submit "$matrix"; done
REDISCLI_AUTH=$(<home/server/password) redis-cli -s home/server/redis.sock save
install -m 644 home/server/dump.rdb "$out"
