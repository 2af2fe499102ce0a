#!/usr/bin/env bash
# Renews tests/data/debezium with what Debezium's Postgres connector makes of before.sql and after.sql.
#
#   tests/debezium/capture.sh PORT    of a server on loopback that trusts `postgres`, with wal_level=logical
set -euo pipefail
cd "$(dirname "$0")"
jars=${XDG_CACHE_HOME:-$HOME/.cache}/penstock-services/debezium
[ -d "$jars" ] || mvn --quiet dependency:copy-dependencies -DoutputDirectory="$jars"
mkdir -p ../data/debezium
for schemas in true false; do
    name=$([ $schemas = true ] && echo with_schemas || echo without_schemas)
    psql -q -h 127.0.0.1 -p "$1" -U postgres -c "DROP DATABASE IF EXISTS $name" -c "CREATE DATABASE $name"
    java -Dfile.encoding=UTF-8 -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$jars/*" \
        Capture.java "$1" "$name" $schemas | gzip -9n >"../data/debezium/$name.tsv.gz"
done
