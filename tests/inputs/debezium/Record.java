// Records what Debezium sends for one Postgres table, as Kafka Connect's converters write it.
// It needs an empty database on 127.0.0.1 with wal_level = logical, and is not run by the tests:
//
//     mvn dependency:copy-dependencies -DoutputDirectory=libs
//     java -cp 'libs/*' Record.java PORT | gzip -9n > changes.jsonl.gz

import com.fasterxml.jackson.databind.ObjectMapper;
import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.ChangeEventFormat;
import io.debezium.transforms.ExtractNewRecordState;
import java.io.ByteArrayOutputStream;
import java.sql.DriverManager;
import java.util.*;
import java.util.concurrent.*;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

public class Record {
  static final String TABLE = """
      create table orders (
        id int primary key, label text, memo text, amount numeric(9, 2), rate numeric, score real,
        day date default '2026-03-07', at_milli time(3) default '13:45:10.5',
        at_micro time default '00:00:30', at_zone timetz default '15:45:10+02',
        made_milli timestamp(3) default '1971-03-07 13:45:10',
        made_micro timestamp default '2026-03-07 13:45:10.25',
        made_zone timestamptz default '2026-03-07 15:45:10+02',
        days date[] default '{2026-03-07}', never timestamp default 'infinity',
        tags text[], sizes int[], scan bytea, notes jsonb);
      alter table orders alter memo set storage external, alter tags set storage external,
        alter sizes set storage external, alter scan set storage external,
        alter notes set storage external;
      insert into orders (id, label, memo, amount, rate, score)
        values (1, 'legit', 'weekly shop', 12.5, -0.125, 0.7)""";
  static final String LARGE = """
      insert into orders (id, memo, amount, tags, sizes, scan, notes) values (
        %d, repeat('gift cards ', 200), 900, array_fill('gift'::text, '{300}'),
        array_fill(7, '{600}'), repeat('x', 2200)::bytea, to_jsonb(repeat('rush ', 450)))""";
  static final String[][] CHANGES = {
    {"insert", LARGE.formatted(2)},
    {"label", "update orders set label = 'fraud' where id = 2"},
    {"edit", "update orders set amount = 950 where id = 2"},
    {"insert labelled", "insert into orders (id, label, memo) values (3, 'legit', 'milk')"},
    {"edit labelled", "update orders set amount = 3 where id = 3"},
    {"delete", "delete from orders where id = 3"},
    {"tombstone", "alter table orders replica identity full"},
    {"full insert", LARGE.formatted(4)},
    {"full label", "update orders set label = 'fraud' where id = 4"},
    {"full edit", "update orders set amount = 990 where id = 4"},
  };
  static final BlockingQueue<SourceRecord> records = new LinkedBlockingQueue<>();

  public static void main(String[] args) throws Exception {
    var url = "jdbc:postgresql://127.0.0.1:" + args[0] + "/postgres?user=postgres";
    var sql = DriverManager.getConnection(url).createStatement();
    sql.execute(TABLE);
    start(args[0], "first", "adaptive");
    print("snapshot");
    for (var change : CHANGES) {
      sql.execute(change[1]);
      print(change[0]);
    }
    start(args[0], "second", "adaptive");
    for (int row = 0; row < 3; row++) print("second snapshot");
    for (var mode : List.of("connect", "isostring", "nanoseconds")) {
      start(args[0], mode, mode);
      print(mode + " times");
      for (int row = 1; row < 3; row++) records.take();
    }
    System.exit(0);
  }

  static void start(String port, String slot, String timeMode) {
    var settings = new Properties();
    settings.putAll(Map.of(
        "name", slot, "slot.name", slot, "time.precision.mode", timeMode, "topic.prefix", "shop",
        "connector.class", "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore"));
    settings.putAll(Map.of(
        "database.hostname", "127.0.0.1", "database.port", port, "database.user", "postgres",
        "database.dbname", "postgres", "plugin.name", "pgoutput",
        "custom.metric.tags", "slot=" + slot));
    new Thread(DebeziumEngine.create(ChangeEventFormat.of(Connect.class)).using(settings)
        .notifying(change -> records.add(change.record())).build()).start();
  }

  static void print(String step) throws Exception {
    var record = Objects.requireNonNull(records.poll(120, TimeUnit.SECONDS), step);
    var unwrap = new ExtractNewRecordState<SourceRecord>();
    unwrap.configure(Map.of("add.fields", "op"));
    var line = new TreeMap<String, Object>(Map.of("step", step));
    for (var form : List.of("schemas", "plain", "avro")) {
      line.put(form, written(form, record));
      line.put("flat " + form, written(form, unwrap.apply(record)));
    }
    System.out.println(new ObjectMapper().writeValueAsString(line));
  }

  static Object written(String form, SourceRecord record) throws Exception {
    return record == null ? null : Arrays.asList(
        written(form, record.keySchema(), record.key()),
        written(form, record.valueSchema(), record.value()));
  }

  /** JSON's text, or Avro's schema and bytes. */
  static Object written(String form, Schema schema, Object value) throws Exception {
    if (value == null) return null;
    if (!form.equals("avro")) {
      var json = new JsonConverter();
      json.configure(Map.of("schemas.enable", form.equals("schemas")), false);
      return new String(json.fromConnectData("orders", schema, value), "UTF-8");
    }
    var data = new AvroData(10);
    var avro = data.fromConnectSchema(schema);
    var bytes = new ByteArrayOutputStream();
    var encoder = EncoderFactory.get().directBinaryEncoder(bytes, null);
    new GenericDatumWriter<>(avro).write(data.fromConnectData(schema, value), encoder);
    return List.of(avro.toString(), bytes.toByteArray());
  }
}
