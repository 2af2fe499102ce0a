import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.DriverManager;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;

/** Prints a line for each record of Debezium's connector: its topic, key and value, with tabs between. */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        String port = arguments[0], database = arguments[1], schemas = arguments[2];
        var url = "jdbc:postgresql://127.0.0.1:" + port + "/" + database;
        var sql = DriverManager.getConnection(url, "postgres", "").createStatement();
        sql.execute(Files.readString(Path.of("before.sql")));

        var settings = new Properties();
        settings.put("name", database);
        settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", port);
        settings.put("database.user", "postgres");
        settings.put("database.password", "");
        settings.put("database.dbname", database);
        settings.put("topic.prefix", "shop");
        settings.put("plugin.name", "pgoutput");
        settings.put("slot.name", database);
        settings.put("slot.drop.on.stop", "true");
        settings.put("skipped.operations", "none");
        settings.put("converter.schemas.enable", schemas);

        CountDownLatch copied = new CountDownLatch(1), ended = new CountDownLatch(1);
        var engine = DebeziumEngine.create(Json.class).using(settings).notifying(record -> {
            System.out.println(record.destination() + "\t" + record.key() + "\t" + record.value());
            var value = String.valueOf(record.value());
            if (value.contains("\"snapshot\":\"last\"")) copied.countDown();
            if (value.contains("/end")) ended.countDown();
        }).build();
        new Thread(engine).start();
        copied.await();
        for (var statement : Files.readString(Path.of("after.sql")).split(";\n")) sql.execute(statement);
        ended.await();
        engine.close();
        System.exit(0);
    }
}
