//! What only Spark writes: deletion vectors, mapped columns and widened types.

use super::changes::{totals, totals_of};
use super::rig::*;

pub const SPARK: &str = "
from pyspark.sql import SparkSession
spark = SparkSession.builder.master('local[1]').config(map={
    'spark.driver.extraClassPath': sys.prefix + '/jars/*',
    'spark.driver.extraJavaOptions': '-XX:TieredStopAtLevel=1',
    'spark.sql.extensions': 'io.delta.sql.DeltaSparkSessionExtension',
    'spark.sql.catalog.spark_catalog': 'org.apache.spark.sql.delta.catalog.DeltaCatalog',
    'spark.databricks.delta.snapshotPartitions': 1, 'spark.sql.shuffle.partitions': 1,
    'spark.sql.codegen.wholeStage': False, 'spark.log.level': 'OFF',
    'spark.ui.enabled': False, 'spark.ui.showConsoleProgress': False}).getOrCreate()
def run(text): return spark.sql(text.replace('$T', f'delta.`{os.path.abspath(PATH)}`'))
def spark_sales(): return [row.asDict() for row in run('select id, shop from $T').collect()]
";

#[test]
fn a_table_with_deletion_vectors_and_mapped_columns_is_read_followed_and_appended_to() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Timed {
        id: i64,
        shop: String,
        at: Option<Timestamp>,
    }
    let lake = Lake::made_by(SPARK);
    lake.python(
        r#"run("""create table $T using delta partitioned by (shop) tblproperties (
    delta.enableDeletionVectors = true, delta.columnMapping.mode = 'name', delta.enableTypeWidening = true,
    delta.enableInCommitTimestamps = true)
    as select int(id) id, if(id < 5, 'north', 'south') shop, timestamp'9999-01-01 00:00:00Z' at from range(10)""")"#,
    );
    let (query, totals) = totals(&lake.session, lake.table(), &lake);
    let check = |step: &str| {
        lake.python(step);
        let expected: Vec<Sale> = sorted(lake.value("spark_sales()"));
        assert_eq!(sorted(lake.read::<Sale>(lake.table()).unwrap()), expected, "{step}");
        query.process_all_available().unwrap();
        assert_eq!(totals(), totals_of(expected), "{step}");
    };
    check(
        "run('delete from $T where id in (1, 7)'); assert glob.glob('t/**/deletion_vector*', recursive=True)",
    );
    check("run('alter table $T alter column id type bigint'); run('delete from $T where id = 2')");
    let far: Timestamp = "9999-01-01T00:00:00Z".parse().unwrap();
    assert!(lake.read::<Timed>(lake.table()).unwrap().iter().all(|row| row.at == Some(far)));
    let (_, outcome) = lake.follow::<Timed>(lake.table(), "timed");
    outcome.unwrap();
    lake.python("run('alter table $T rename column at to `sold on`')");
    assert_mentions(
        lake.follow::<Timed>(lake.table(), "timed").1.unwrap_err(),
        &["renames", "`at`"],
    );
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Renamed {
        sold_on: Option<Timestamp>,
    }
    let (rows, _) =
        lake.follow::<Renamed>(lake.table().starting_version(0).skip_change_commits(), "new");
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.sold_on)), [Some(far); 10]);
    lake.write(&sales([1 << 40], "east"), lake.table()).unwrap();
    check("same(run('select shop from $T where id > 99').collect()[0].shop, 'east')");
    check(
        "run('alter table $T set tblproperties (delta.enableChangeDataFeed = true)')
run(\"update $T set shop = 'west' where id in (0, 8)\")",
    );
    // With the change feed, the files that a commit has removed are not needed.
    query.stop().unwrap();
    lake.python(
        "run('alter table $T set tblproperties (delta.enableDeletionVectors = false)')
before = set(glob.glob('t/*/*.parquet'))
run('update $T set id = id + 1 where id in (3, 4)')
kept = spark.read.format('delta').load(os.path.abspath('t')).inputFiles()
gone = [it for it in before if not any(os.path.basename(it) in name for name in kept) and 'cdc' not in it]
assert gone
for it in gone: os.remove(it)",
    );
    let (query, totals) = super::changes::totals(&lake.session, lake.table(), &lake);
    query.process_all_available().unwrap();
    assert_eq!(totals(), totals_of(lake.value("spark_sales()")));
}
