#!/usr/bin/env bash
# Starts Kafka, Postgres and S3 servers on loopback, runs the tests that need them, and stops them.
#
#   tests/services.sh [FILTER...]             all of them, with those of Avro, Delta, Parquet, partitions and the monitor
#   SERVICES=postgres tests/services.sh       some of them
#
# It installs what it lacks, with pip, micromamba and apt-get. The tests call it with
# `--stop SERVER` and `--start SERVER`, or `--pause kafka` and `--resume kafka`, to make an outage.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/penstock-services

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

await_port() {
    for _ in $(seq 600); do
        (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null && return
        sleep 0.1
    done
    echo "nothing listens on port $1" >&2
    tail "$PENSTOCK_TEST_DIR"/*.log >&2
    return 1
}

# An interrupt lets a server save what it holds.
interrupt() {
    local file=$PENSTOCK_TEST_DIR/$1.pid pid
    [ -f "$file" ] || return 0
    pid=$(cat "$file")
    rm "$file"
    kill -INT "$pid" 2>/dev/null || return 0
    # The port is free only once the last thread has ended, which can be after the first.
    while grep -qsv ') Z ' "/proc/$pid"/task/*/stat; do sleep 0.05; done
}

# Job control keeps the shell from making a background process ignore interrupts.
launch() {
    set -m
    "${@:2}" >>"$PENSTOCK_TEST_DIR/$1.log" 2>&1 </dev/null &
    echo $! >"$PENSTOCK_TEST_DIR/$1.pid"
    set +m
}

has_java() {
    command -v java >/dev/null || { apt-get update && apt-get install -y default-jre-headless; }
}

has_maven() {
    command -v mvn >/dev/null || { apt-get update && apt-get install -y maven; }
}

# Three brokers of Apache Kafka, which delete and compact without delay.
setup_kafka() {
    has_java
    has_maven
    tests/kafka/kafka.sh create "$PENSTOCK_TEST_DIR/kafka" 3 log.initial.task.delay.ms=0 \
        log.retention.check.interval.ms=500 log.cleaner.backoff.ms=500 \
        transaction.abort.timed.out.transaction.cleanup.interval.ms=500 \
        unclean.leader.election.interval.ms=1000 connections.max.reauth.ms=3600000
    setup_avro
}

# The JVM's quick compiler alone makes a broker start in half the time.
start_kafka() { KAFKA_JVM=-XX:TieredStopAtLevel=1 tests/kafka/kafka.sh start "$PENSTOCK_TEST_DIR/kafka"; }

stop_kafka() { [ ! -d "$PENSTOCK_TEST_DIR/kafka" ] || tests/kafka/kafka.sh kill "$PENSTOCK_TEST_DIR/kafka"; }

pause_kafka() { tests/kafka/kafka.sh pause "$PENSTOCK_TEST_DIR/kafka"; }

resume_kafka() { tests/kafka/kafka.sh resume "$PENSTOCK_TEST_DIR/kafka"; }

# Avro and Protobuf have no server. Their peers are Confluent's serializers and fastavro.
setup_avro() {
    if ! cmp -s tests/kafka/requirements.txt "$tools/avro/requirements.txt"; then
        python3 -m venv --clear "$tools/avro"
        "$tools/avro/bin/pip" install --quiet --requirement tests/kafka/requirements.txt
        cp tests/kafka/requirements.txt "$tools/avro"
    fi
    export PENSTOCK_TEST_CONFLUENT=$tools/avro/bin/python
}

start_avro() { :; }

stop_avro() { :; }

setup_s3() {
    [ -x "$tools/s3/bin/minio" ] ||
        micromamba create -q -y -p "$tools/s3" -c conda-forge minio-server=2025.01.20.14.49.07
    mkdir -p "$PENSTOCK_TEST_DIR/s3/test"
    PENSTOCK_TEST_S3=http://127.0.0.1:$(free_port)
    export PENSTOCK_TEST_S3
}

start_s3() {
    MINIO_ROOT_USER=testkey MINIO_ROOT_PASSWORD=testsecret \
        MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
        launch s3 "$tools/s3/bin/minio" server "$PENSTOCK_TEST_DIR/s3" --quiet \
        --address "${PENSTOCK_TEST_S3#http://}" --certs-dir "$PENSTOCK_TEST_DIR/certs"
    curl -sf --noproxy '*' --retry 60 --retry-delay 1 --retry-all-errors \
        "$PENSTOCK_TEST_S3/minio/health/cluster"
}

stop_s3() { interrupt s3; }

# Parquet has no server. Its peers are pyarrow, DuckDB and Spark.
setup_parquet() {
    has_java
    if [ ! -f "$tools/parquet/has-spark" ]; then
        python3 -m venv "$tools/parquet"
        grep -E '^(duckdb|pyarrow|pyspark)==' tests/peers/requirements.txt |
            xargs "$tools/parquet/bin/pip" install --quiet pytz
        touch "$tools/parquet/has-spark"
    fi
    export PENSTOCK_TEST_PYTHON=$tools/parquet/bin/python
}

start_parquet() { :; }

stop_parquet() { :; }

# Delta Lake has no server. Its peers are the `deltalake` package and Spark.
setup_delta() {
    has_java
    has_maven
    if ! cmp -s tests/delta/requirements.txt "$tools/delta/requirements.txt"; then
        python3 -m venv --clear "$tools/delta"
        "$tools/delta/bin/pip" install --quiet --requirement tests/delta/requirements.txt
        mvn -q -B -f tests/delta/pom.xml dependency:copy-dependencies \
            -DincludeGroupIds=io.delta,io.unitycatalog -DoutputDirectory="$tools/delta/jars"
        cp tests/delta/requirements.txt "$tools/delta"
    fi
    export PENSTOCK_TEST_DELTA=$tools/delta
}

start_delta() { :; }

stop_delta() { :; }

# The tests start the browser themselves.
setup_monitor() {
    command -v chromium >/dev/null ||
        { apt-get update && apt-get install -y --no-install-recommends chromium; }
}

start_monitor() { :; }

stop_monitor() { :; }

# The test makes its namespaces itself, and so must run as root.
setup_namespaces() {
    command -v ip >/dev/null || { apt-get update && apt-get install -y iproute2; }
}

start_namespaces() { :; }

stop_namespaces() { :; }

# Postgres refuses to run as root.
as_postgres() {
    if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

pg() { as_postgres "$(pg_config --bindir)/$1" -D "$PENSTOCK_TEST_DIR/pg/data" "${@:2}" >/dev/null; }

setup_postgres() {
    [ -x "$(pg_config --bindir 2>/dev/null)/initdb" ] ||
        { apt-get update && apt-get install -y postgresql libpq-dev; }
    [ -x /usr/sbin/pgbouncer ] || { apt-get update && apt-get install -y pgbouncer; }
    local home=$PENSTOCK_TEST_DIR/pg
    mkdir -m 777 "$home"
    pg initdb -A trust -U postgres -E UTF8 --no-sync
    echo "wal_level = logical" >>"$home/data/postgresql.conf"
    as_postgres openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$home/key.pem" -out "$home/cert.pem" 2>/dev/null
    PENSTOCK_TEST_POSTGRES=postgres://postgres@127.0.0.1:$(free_port)/postgres
    export PENSTOCK_TEST_POSTGRES PENSTOCK_TEST_POSTGRES_CERT=$home/cert.pem
    PENSTOCK_TEST_PGBOUNCER_PORT=$(free_port)
    PENSTOCK_TEST_NEW_POSTGRES_PORT=$(free_port)
    export PENSTOCK_TEST_PGBOUNCER_PORT PENSTOCK_TEST_NEW_POSTGRES_PORT
    local port=${PENSTOCK_TEST_POSTGRES##*:}
    echo '"postgres" ""' >"$home/users"
    # Taking its connections in turn, it gives a client another for each transaction.
    cat >"$home/pgbouncer.ini" <<END
[databases]
* = host=127.0.0.1 port=${port%/*}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $PENSTOCK_TEST_PGBOUNCER_PORT
unix_socket_dir =
auth_type = trust
auth_file = $home/users
pool_mode = transaction
server_round_robin = 1
END
}

start_postgres() {
    local home=$PENSTOCK_TEST_DIR/pg port=${PENSTOCK_TEST_POSTGRES##*:}
    pg pg_ctl start -w -l "$home/log" -o "-c listen_addresses=127.0.0.1 -p ${port%/*} -k $home \
        -c ssl=on -c ssl_cert_file=$home/cert.pem -c ssl_key_file=$home/key.pem"
    local user=()
    [ "$(id -u)" != 0 ] || user=(-u postgres)
    launch pgbouncer /usr/sbin/pgbouncer "${user[@]}" "$home/pgbouncer.ini"
    await_port "$PENSTOCK_TEST_PGBOUNCER_PORT"
}

stop_postgres() {
    interrupt pgbouncer
    stop_new_postgres
    [ ! -f "$PENSTOCK_TEST_DIR/pg/data/postmaster.pid" ] || pg pg_ctl stop -w -m fast
}

# A server with no history, which gives the same statements the same ids each time.
start_new_postgres() {
    local home=$PENSTOCK_TEST_DIR/pg/new bin
    bin=$(pg_config --bindir)
    as_postgres "$bin/initdb" -D "$home" -A trust -U postgres -E UTF8 --no-sync >/dev/null
    as_postgres "$bin/pg_ctl" -D "$home" start -s -w -l "$home/log" -o "-c listen_addresses=127.0.0.1 \
        -p $PENSTOCK_TEST_NEW_POSTGRES_PORT -k $home -c wal_level=logical -c autovacuum=off"
}

stop_new_postgres() {
    local home=$PENSTOCK_TEST_DIR/pg/new
    [ ! -f "$home/postmaster.pid" ] || as_postgres "$(pg_config --bindir)/pg_ctl" -D "$home" stop -s -w -m immediate
    rm -rf "$home"
}

case ${1:-} in --start | --stop | --pause | --resume)
    "${1#--}_$2"
    exit
    ;;
esac

services=${SERVICES:-delta kafka monitor namespaces parquet postgres s3}
cargo_test() { cargo test --locked -p penstock -p penstock-tests --features "$services" "$@"; }
# The build runs while the servers are installed.
cargo_test --test services --no-run &
build=$!

PENSTOCK_TEST_DIR=$(mktemp -d)
export PENSTOCK_TEST_DIR
chmod 755 "$PENSTOCK_TEST_DIR"
trap 'for server in $services; do "stop_$server"; done; rm -rf "$PENSTOCK_TEST_DIR"' EXIT
for server in $services; do "setup_$server"; done
wait "$build"
for server in $services; do "start_$server"; done
cargo_test --test services -- --test-threads 1 "$@"
# The features bring unit tests and examples of their own.
cargo_test --lib -- "$@"
cargo_test --doc -- "$@"
