import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** FlinkKafkaJob WORKLOAD SERVERS INPUT OUTPUT FOLDER KEY=VALUE...: a workload in Flink SQL, until it is killed. */
public final class FlinkKafkaJob {
    private static final String BID =
            "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, date_time BIGINT";

    public static void main(String[] args) throws Exception {
        var settings = Configuration.fromMap(Map.of("execution.checkpointing.dir", "file://" + args[4]));
        for (int at = 5; at < args.length; at++) {
            String[] setting = args[at].split("=", 2);
            settings.setString(setting[0], setting[1]);
        }
        var tables = TableEnvironment.create(settings);
        boolean isFilter = args[0].equals("filter");
        String kafka = "'connector'='kafka', 'format'='json', 'properties.bootstrap.servers'='" + args[1] + "'";
        String time = ", at_time AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR at_time AS at_time - INTERVAL '4' SECOND";
        tables.executeSql(String.format(
                "CREATE TABLE bids (%s) WITH (%s, 'topic'='%s', 'scan.startup.mode'='earliest-offset',"
                        + " 'properties.isolation.level'='read_committed')",
                isFilter ? BID : BID + time, kafka, args[2]));
        tables.executeSql(String.format(
                "CREATE TABLE sink (%s) WITH (%s, 'topic'='%s', 'sink.delivery-guarantee'='exactly-once',"
                        + " 'sink.transactional-id-prefix'='%3$s', 'properties.transaction.timeout.ms'='600000')",
                isFilter ? BID : "auction BIGINT, window_start BIGINT, bids BIGINT", kafka, args[3]));
        String query = isFilter
                ? "SELECT * FROM bids WHERE auction % 10 = 0"
                : "SELECT auction, UNIX_TIMESTAMP(CAST(window_start AS STRING)) * 1000, COUNT(*)"
                        + " FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(at_time), INTERVAL '10' SECOND))"
                        + " GROUP BY auction, window_start, window_end";
        tables.executeSql("INSERT INTO sink " + query).await();
    }
}
