import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;

/** StreamsJob WORKLOAD SERVERS INPUT OUTPUT FOLDER: a workload in Kafka Streams, until it is killed. */
public final class StreamsJob {
    public static final class Bid {
        public long auction, bidder, price, date_time;
        public String channel, url;
    }

    public record Count(long auction, long window_start, long bids) {}

    private static <T> Serde<T> json(Class<T> type) {
        ObjectMapper mapper = new ObjectMapper();
        ObjectReader reader = mapper.readerFor(type);
        return Serdes.serdeFrom(
                (topic, row) -> {
                    try {
                        return mapper.writeValueAsBytes(row);
                    } catch (IOException error) {
                        throw new UncheckedIOException(error);
                    }
                },
                (topic, bytes) -> {
                    try {
                        return reader.readValue(bytes);
                    } catch (IOException error) {
                        throw new UncheckedIOException(error);
                    }
                });
    }

    public static void main(String[] args) {
        var builder = new StreamsBuilder();
        var consumed = Consumed.with(Serdes.String(), json(Bid.class));
        if (args[0].equals("filter")) {
            builder.stream(args[2], consumed)
                    .filter((key, bid) -> bid.auction % 10 == 0)
                    .to(args[3], Produced.with(Serdes.String(), json(Bid.class)));
        } else {
            // The input is keyed by auction, so nothing goes through a topic in between.
            builder.stream(args[2], consumed.withTimestampExtractor((it, last) -> ((Bid) it.value()).date_time))
                    .groupByKey()
                    .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofSeconds(4)))
                    .count()
                    .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
                    .toStream()
                    .map((at, bids) -> KeyValue.pair(
                            at.key(), new Count(Long.parseLong(at.key()), at.window().start(), bids)))
                    .to(args[3], Produced.with(Serdes.String(), json(Count.class)));
        }
        var settings = new Properties();
        settings.putAll(Map.of(
                "application.id", args[3],
                "bootstrap.servers", args[1],
                "state.dir", args[4],
                "processing.guarantee", "exactly_once_v2",
                "num.stream.threads", "2",
                "commit.interval.ms", "500",
                "dsl.store.suppliers.class",
                "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers"));
        new KafkaStreams(builder.build(), settings).start();
    }
}
