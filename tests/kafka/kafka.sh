#!/usr/bin/env bash
# Apache Kafka on loopback: one controller and some brokers. It needs Java 17, Maven and openssl.
#
#   kafka.sh create DIR BROKERS [NAME=VALUE...]   formats a cluster, with more broker settings
#   kafka.sh start|stop|kill DIR [NODE...]        every node by default; the controller is node 0
#   kafka.sh pause|resume DIR [NODE...]           freezes nodes, whose connections stay open
#   kafka.sh tool CLASS [ARG...]                  such as TopicCommand or consumer.ConsoleConsumer
#
# DIR/plain, DIR/tls and DIR/sasl hold the bootstrap servers of each listener. `plain` may do
# anything. The others have only the rights that ACLs give them: `tls` is User:CN=127.0.0.1, with
# DIR/cert.pem and DIR/key.pem. `sasl` is over TLS, and takes SCRAM for User:app with the password
# app-secret, or an unsigned OAuth token for its subject. KAFKA_JVM has more options for the nodes.
set -euo pipefail
jars=${XDG_CACHE_HOME:-$HOME/.cache}/penstock-services/apache-kafka
jvm=(java -cp "$jars/*" -Xmx768m -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true -XX:-UsePerfData)
quiet=("${jvm[@]}" -XX:TieredStopAtLevel=1 -Dorg.slf4j.simpleLogger.defaultLogLevel=error)

if [ ! -e "$jars/ready" ]; then
    mvn -q -B -f "$(dirname "$0")/pom.xml" dependency:copy-dependencies -DoutputDirectory="$jars" >&2
    touch "$jars/ready"
fi

# Ports below the range that the kernel hands to clients, so that a restart finds its own free.
free_ports() {
    python3 - "$1" <<'END'
import contextlib, random, socket, sys
held = []
while len(held) < int(sys.argv[1]):
    with contextlib.suppress(OSError):
        held.append(socket.create_server(("127.0.0.1", random.randrange(20000, 32000))))
print(*(server.getsockname()[1] for server in held))
END
}

create() {
    local brokers=$1 ports node plain tls sasl id
    read -ra ports < <(free_ports $((3 * brokers + 1)))
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1 \
        -keyout "$dir/key.pem" -out "$dir/cert.pem" 2>/dev/null
    cat "$dir/key.pem" "$dir/cert.pem" >"$dir/both.pem"
    for node in $(seq 0 "$brokers"); do
        cat >"$dir/$node.properties" <<END
node.id=$node
log.dirs=$dir/$node
controller.quorum.voters=0@127.0.0.1:${ports[0]}
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAIN:PLAINTEXT,TLS:SSL,SASL:SASL_SSL
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
default.replication.factor=$brokers
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
END
        if [ "$node" = 0 ]; then
            printf '%s\n' process.roles=controller "listeners=CONTROLLER://127.0.0.1:${ports[0]}" >>"$dir/0.properties"
            continue
        fi
        plain=127.0.0.1:${ports[3 * node - 2]} tls=127.0.0.1:${ports[3 * node - 1]} sasl=127.0.0.1:${ports[3 * node]}
        for listener in plain tls sasl; do echo "${!listener}" >>"$dir/$listener.all"; done
        cat >>"$dir/$node.properties" <<END
process.roles=broker
listeners=PLAIN://$plain,TLS://$tls,SASL://$sasl
inter.broker.listener.name=PLAIN
ssl.keystore.type=PEM
ssl.keystore.location=$dir/both.pem
ssl.truststore.type=PEM
ssl.truststore.location=$dir/cert.pem
listener.name.tls.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-256,OAUTHBEARER
listener.name.sasl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
auto.create.topics.enable=false
offsets.topic.num.partitions=3
offsets.topic.replication.factor=$brokers
transaction.state.log.num.partitions=3
transaction.state.log.replication.factor=$brokers
transaction.state.log.min.isr=$((brokers / 2 + 1))
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
END
        printf '%s\n' "${@:2}" >>"$dir/$node.properties"
    done
    for listener in plain tls sasl; do paste -sd, "$dir/$listener.all" >"$dir/$listener" && rm "$dir/$listener.all"; done
    id=$(openssl rand -hex 10)AA
    for node in $(seq 0 "$brokers"); do
        "${quiet[@]}" kafka.tools.StorageTool format -t "$id" -c "$dir/$node.properties" \
            --add-scram 'SCRAM-SHA-256=[name=app,password=app-secret]' >/dev/null
    done
}

alive() { [ -f "$dir/$1.pid" ] && grep -qsv ') Z ' "/proc/$(cat "$dir/$1.pid")"/task/*/stat; }

# A broker opens its port long before it answers there, so the log says when it is ready.
start() {
    for node; do
        ! alive "$node" || continue
        : >"$dir/$node.log"
        "${jvm[@]}" ${KAFKA_JVM:-} kafka.Kafka "$dir/$node.properties" >>"$dir/$node.log" 2>&1 </dev/null &
        echo $! >"$dir/$node.pid"
    done
    for node; do
        until grep -q 'Kafka Server started' "$dir/$node.log"; do
            alive "$node" && ((SECONDS < 180)) || { tail "$dir/$node.log" >&2 && return 1; }
            sleep 0.1
        done
    done
}

# The controller goes last, since a broker's orderly stop waits for it.
signal() {
    for node in $(printf '%s\n' "${@:2}" | sort -rn); do
        if alive "$node"; then kill "-$1" "$(cat "$dir/$node.pid")"; fi
        while alive "$node"; do sleep 0.05; done
        rm -f "$dir/$node.pid"
    done
}

[ "$1" != tool ] || exec "${quiet[@]}" "org.apache.kafka.tools.$2" "${@:3}"
mkdir -p "$2"
verb=$1 dir=$(realpath "$2")
shift 2
[[ $verb == create || $# != 0 ]] || set -- $(basename -s .properties "$dir"/*.properties)
case $verb in
create | start) "$verb" "$@" ;;
stop) signal TERM "$@" ;;
kill) signal KILL "$@" ;;
pause) for node; do kill -STOP "$(cat "$dir/$node.pid")"; done ;;
resume) for node; do kill -CONT "$(cat "$dir/$node.pid")"; done ;;
*) echo "no such verb: $verb" >&2 && exit 2 ;;
esac
