//! Queries that write files.

use crate::support::*;
use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::arrow::ipc::reader::FileReader;
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::datasource::{file_format::parquet::ParquetSink, sink::DataSinkExec};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::throttle::{ThrottleConfig, ThrottledStore};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::prelude::{JoinType, SessionContext, col};
use forebay::{MIB, Store};
use futures::{StreamExt, future::join_all};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tempfile::TempDir;

#[tokio::test(flavor = "multi_thread")]
async fn a_query_does_not_run_far_ahead_of_a_store_that_takes_nothing() {
    let session = session(&store(32)).await;
    let never =
        ThrottleConfig { wait_put_per_call: Duration::from_secs(3600), ..Default::default() };
    let url = ObjectStoreUrl::parse("memory://").unwrap();
    session
        .register_object_store(url.as_ref(), Arc::new(ThrottledStore::new(InMemory::new(), never)));
    let batches = Arc::new(AtomicUsize::new(0));
    let counter = batches.clone();
    let count = move |arguments: &[ColumnarValue]| {
        counter.fetch_add(1, Relaxed);
        Ok(arguments[0].clone())
    };
    session.register_udf(create_udf(
        "counted",
        vec![Int64],
        Int64,
        Volatility::Volatile,
        Arc::new(count),
    ));
    run(&session, "SET datafusion.execution.target_partitions = 1").await;

    // A batch is a MiB of CSV, and a part is ten.
    let rows = "SELECT counted(value), repeat('x', 120) FROM range(2000000)";
    let sql = format!("COPY ({rows}) TO 'memory:///t.csv'");
    let copy = tokio::spawn(async move { run(&session, &sql).await });
    let mut before = 0;
    while before < 20 || before < batches.load(Relaxed) {
        assert!(!copy.is_finished());
        before = batches.load(Relaxed);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert!(before < 70, "{before}");
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_each_fit_alone_all_finish() {
    let (store, folder) = (store(16), tempfile::tempdir().unwrap());
    let session = session(&store).await;
    let copy = |file: usize| {
        let format = ["parquet", "parquet", "csv", "json", "arrow"][file % 5];
        let sql =
            format!("COPY ({}) TO '{}/{file}.{format}'", noise(100_000), folder.path().display());
        let session = session.clone();
        tokio::spawn(async move { run(&session, &sql).await })
    };
    for rows in join_all((0..20).map(copy)).await {
        assert_eq!(rows.unwrap(), ["100000"]);
    }
    empties(&store).await;
}

/// A session that has a folder to write to.
struct Writing {
    store: Store,
    session: SessionContext,
    folder: TempDir,
}

impl Writing {
    async fn in_mebibytes(mebibytes: usize) -> Self {
        let store = store(mebibytes);
        Self { session: session(&store).await, store, folder: tempfile::tempdir().unwrap() }
    }

    /// Runs a statement in which `@` stands for the folder.
    async fn run(&self, sql: &str) -> Vec<String> {
        run(&self.session, &self.in_folder(sql)).await
    }

    fn in_folder(&self, sql: &str) -> String {
        sql.replace('@', &format!("{}/", self.folder.path().display()))
    }

    /// The files below `name`, by their folders.
    fn files(&self, name: &str) -> BTreeMap<String, Vec<PathBuf>> {
        let root = self.folder.path().join(name);
        let (mut files, mut to_visit) = (BTreeMap::<_, Vec<_>>::new(), vec![root.clone()]);
        while let Some(folder) = to_visit.pop() {
            for path in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
                let key = folder.strip_prefix(&root).unwrap().display().to_string();
                if path.is_dir() { &mut to_visit } else { files.entry(key).or_default() }
                    .push(path);
            }
        }
        files
    }

    /// The rows of the only file in each folder below `name`, in their order.
    fn contents(&self, name: &str) -> BTreeMap<String, Vec<String>> {
        let read = |(folder, files): (String, Vec<PathBuf>)| {
            assert_eq!(files.len(), 1, "{folder}");
            (folder, rows_of_file(&files[0]))
        };
        self.files(name).into_iter().map(read).collect()
    }

    /// Asserts that stock DataFusion writes the same. `@out` in the statement is where it writes.
    async fn writes_as_stock(&self, sql: &str) {
        let count = self.run(&sql.replace("@out", "@ours")).await;
        let stock_sql = self.in_folder(&sql.replace("@out", "@stock"));
        assert_eq!(count, run(&stock(), &stock_sql).await, "{sql}");
        assert!(self.contents("ours") == self.contents("stock"), "{sql}");
        for name in ["ours", "stock"] {
            fs::remove_dir_all(self.folder.path().join(name)).unwrap();
        }
    }
}

fn rows_of_file(path: &Path) -> Vec<String> {
    let file = File::open(path).unwrap();
    let batches: Result<Vec<_>, _> = match path.extension().unwrap().to_str().unwrap() {
        "parquet" => ParquetRecordBatchReader::try_new(file, 8192).unwrap().collect(),
        "arrow" => FileReader::try_new(file, None).unwrap().collect(),
        _ => return BufReader::new(file).lines().map(Result::unwrap).collect(),
    };
    lines(&batches.unwrap())
}

fn footer_of(path: &Path) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(&File::open(path).unwrap()).unwrap()
}

/// `count` columns of numbers and text, made from `value`.
fn many_columns(count: usize) -> String {
    let column = |it: usize| match it % 10 {
        0 => format!("'text ' || (value * {it} % 5003) AS c{it}"),
        _ => format!("nullif(value * {it} % 1009, 7) AS c{it}"),
    };
    Vec::from_iter((0..count).map(column)).join(", ")
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_that_cannot_all_be_open_get_the_files_that_stock_gives_them() {
    // In the one budget all rows are sorted, and in the other the first partitions are written at once.
    for mebibytes in [16, 256] {
        let writing = Writing::in_mebibytes(mebibytes).await;
        let rows = format!(
            "SELECT *, hash % 7 AS p, 'a/b ' || (hash % 11) AS q FROM ({}) ORDER BY hash, id",
            noise(90_000)
        );
        for format in ["parquet", "csv", "json", "arrow"] {
            let copy = format!("COPY ({rows}) TO '@out/' STORED AS {format} PARTITIONED BY (q, p)");
            writing.writes_as_stock(&copy).await;
        }
        empties(&writing.store).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_of_key_names_its_folder_as_on_stock() {
    let writing = Writing::in_mebibytes(32).await;
    let cast = |to: &str| format!("arrow_cast(value % 3, '{to}')");
    let keys = [
        cast("Int8"),
        cast("UInt64"),
        cast("Float32"),
        cast("Boolean"),
        cast("LargeUtf8"),
        cast("Dictionary(Int8, Utf8)"),
        "arrow_cast(CAST(value % 3 AS INT), 'Date32')".into(),
        "arrow_cast(value % 7 * 30000000, 'Date64')".into(),
    ];
    for key in keys {
        for format in ["csv", "arrow"] {
            for keeps in [false, true] {
                let copy = format!(
                    "COPY (SELECT value, {key} AS p FROM range(50)) TO '@out/value=5/' STORED AS {format}
                       PARTITIONED BY (p) OPTIONS (execution.keep_partition_by_columns {keeps})"
                );
                writing.writes_as_stock(&copy).await;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_stock_refuses_are_refused() {
    let writing = Writing::in_mebibytes(32).await;
    for (rows, cause) in [
        ("1 AS v, now() AS p", "not yet supported"),
        ("1 AS v, '__HIVE_DEFAULT_PARTITION__' AS p", "null partition name"),
        ("1 AS p", "at least one column"),
    ] {
        let copy = format!("COPY (SELECT {rows}) TO '@out/' STORED AS parquet PARTITIONED BY (p)");
        let error = try_run(&writing.session, &writing.in_folder(&copy)).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_key_is_read_back_as_null() {
    let writing = Writing::in_mebibytes(256).await;
    for (table, rows) in [("few", 100), ("many", 400_000)] {
        let rows = format!(
            "SELECT value, nullif(value % 3, 1) AS p, nullif(repeat('x', value % 5), 'xx') AS q FROM range({rows})"
        );
        let create = format!(
            "CREATE EXTERNAL TABLE {table} (value BIGINT, p BIGINT, q TEXT) STORED AS parquet PARTITIONED BY (p, q) LOCATION '@{table}/'"
        );
        writing.run(&create).await;
        writing.run(&format!("INSERT INTO {table} {rows}")).await;
        let summary = |of| {
            format!("SELECT p, q, count(*), sum(value) FROM ({of}) GROUP BY p, q ORDER BY p, q")
        };
        let wanted = writing.run(&summary(rows)).await;
        assert_eq!(writing.run(&summary(format!("SELECT * FROM {table}"))).await, wanted);
        assert_eq!(writing.contents(table).len(), 15);
    }

    let copy =
        "COPY (SELECT 1, CAST(NULL AS INT) AS p) TO '@out/' STORED AS arrow PARTITIONED BY (p)";
    let error = try_run(&writing.session, &writing.in_folder(copy)).await.unwrap_err();
    assert!(error.to_string().contains("\"p\", which has nulls"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_partitions_or_ones_that_come_in_order_need_no_spill_files() {
    let writing = Writing::in_mebibytes(256).await;
    writing.run("SET datafusion.runtime.max_temp_directory_size = '1K'").await;
    writing.run("SET datafusion.execution.target_partitions = 1").await;
    let copy = "COPY (SELECT value % 2 AS p, repeat('x', 1000) FROM range(200000)) TO '@few/' STORED AS parquet PARTITIONED BY (p)";
    assert_eq!(writing.run(copy).await, ["200000"]);
    let copy = "COPY (SELECT value, repeat('x', 300000) FROM range(300)) TO '@ordered/' STORED AS parquet PARTITIONED BY (value)";
    assert_eq!(writing.run(copy).await, ["300"]);
    assert_eq!((writing.files("few").len(), writing.files("ordered").len()), (2, 300));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_that_is_kept_lists_every_file_and_one_that_is_not_writes_the_same() {
    let writing = Writing::in_mebibytes(16).await;
    let copy = "COPY (SELECT value, value % 400 AS p FROM range(4000) ORDER BY value DESC) TO '@out/' STORED AS parquet PARTITIONED BY (p)";
    writing.writes_as_stock(copy).await;

    let (_, nodes) = analyse(&writing.session, &writing.in_folder(copy)).await;
    let sink = nodes[0].downcast_ref::<DataSinkExec>().unwrap().sink();
    assert_eq!(sink.downcast_ref::<ParquetSink>().unwrap().written().len(), 400);
    assert_eq!(metric(&nodes, "rows_written"), 4000);
    let analysed =
        writing.run(&format!("EXPLAIN ANALYZE {}", copy.replace("@out", "@again"))).await;
    assert!(analysed[0].contains("DataSinkExec: sink=ParquetSink"), "{analysed:?}");
    assert_eq!(writing.contents("again"), writing.contents("out"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_of_the_input_or_of_a_file_fails_the_statement_and_frees_all() {
    let writing = Writing::in_mebibytes(256).await;
    let copy = |value: &str| {
        let rows = format!("SELECT {value}, value % 50 AS p FROM range(500000)");
        writing.in_folder(&format!("COPY ({rows}) TO '@out/' STORED AS parquet PARTITIONED BY (p)"))
    };
    let error = try_run(&writing.session, &copy("1 / (value - 450000)")).await.unwrap_err();
    assert!(error.to_string().contains("Divide by zero"), "{error}");

    // A file is where one partition's folder should be.
    fs::create_dir_all(writing.folder.path().join("out")).unwrap();
    fs::write(writing.folder.path().join("out/p=40"), "").unwrap();
    let error = try_run(&writing.session, &copy("value")).await.unwrap_err();
    assert!(error.to_string().contains("p=40"), "{error}");
    empties(&writing.store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn partitioned_writers_that_each_fit_alone_all_finish() {
    let writing = Writing::in_mebibytes(128).await;
    let copy = |folder: usize| {
        let format = ["parquet", "csv", "arrow"][folder % 3];
        let rows = format!("SELECT *, hash % 30 AS p FROM ({})", noise(100_000));
        let sql = format!("COPY ({rows}) TO '@{folder}/' STORED AS {format} PARTITIONED BY (p)");
        let (session, sql) = (writing.session.clone(), writing.in_folder(&sql));
        tokio::spawn(async move { run(&session, &sql).await })
    };
    for rows in join_all((0..12).map(copy)).await {
        assert_eq!(rows.unwrap(), ["100000"]);
    }
    empties(&writing.store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_of_more_columns_than_have_room_for_encoders_is_as_on_stock() {
    let writing = Writing::in_mebibytes(16).await;
    let nested =
        "named_struct('a', value, 'b', named_struct('c', value * 0.5, 'd', 'x' || value)) AS s";
    let rows = format!(
        "SELECT {nested}, value, value % 2 AS p, {} FROM range(5000) ORDER BY c3 DESC, value",
        many_columns(300)
    );
    writing
        .writes_as_stock(&format!("COPY ({rows}) TO '@out/' STORED AS parquet PARTITIONED BY (p)"))
        .await;
    writing.writes_as_stock(&format!("COPY ({rows} LIMIT 0) TO '@out/none.parquet'")).await;

    let copy = format!(
        "COPY ({rows}) TO '@out/t.parquet' OPTIONS (max_row_group_size 2000, 'metadata::by' 'us')"
    );
    writing.writes_as_stock(&copy).await;
    writing.run(&copy).await;
    let footer = footer_of(&writing.files("out")[""][0]);
    assert_eq!(
        Vec::from_iter(footer.row_groups().iter().map(|it| it.num_rows())),
        [2000, 2000, 1000]
    );
    let keys = footer.file_metadata().key_value_metadata().unwrap().iter().map(|it| it.key.clone());
    assert_eq!(sorted(keys.collect()), ["ARROW:schema", "by"]);
    let group = footer.row_group(0);
    let sorted_by = group.sorting_columns().unwrap()[0].column_idx as usize;
    assert_eq!(group.column(sorted_by).column_path().string(), "c3");
    assert!(group.columns().iter().all(|it| it.dictionary_page_offset().is_some()));
    empties(&writing.store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_row_group_that_may_not_fit_is_ended_by_its_size() {
    let writing = Writing::in_mebibytes(1024).await;
    for (columns, is_parallel) in [("value".into(), true), (many_columns(200), false)] {
        let copy = format!("COPY (SELECT {columns} FROM range(3000000)) TO '@t.parquet'");
        let frame = writing.session.sql(&writing.in_folder(&copy)).await.unwrap();
        let plan = frame.create_physical_plan().await.unwrap();
        let sink = plan.downcast_ref::<DataSinkExec>().unwrap().sink();
        let options = &sink.downcast_ref::<ParquetSink>().unwrap().parquet_options().global;
        assert_eq!(options.allow_single_file_parallelism, is_parallel);
        assert_eq!(
            options.max_row_group_bytes.map(|it| it.get()),
            (!is_parallel).then_some(64 << 20)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn wide_rows_come_in_smaller_batches_unless_their_size_is_set() {
    let writing = Writing::in_mebibytes(64).await;
    writing
        .run(&format!("COPY (SELECT {} FROM range(9000)) TO '@wide.parquet'", many_columns(400)))
        .await;
    writing
        .run("COPY (SELECT repeat('x', 2000) || value AS c1 FROM range(9000)) TO '@long.parquet'")
        .await;
    writing.run("CREATE EXTERNAL TABLE wide STORED AS parquet LOCATION '@wide.parquet'").await;
    writing.run("CREATE EXTERNAL TABLE long STORED AS parquet LOCATION '@long.parquet'").await;
    let largest_batch = async |sql: &str| {
        let batches = writing.session.sql(sql).await.unwrap().collect().await.unwrap();
        assert_eq!(batches.iter().map(|it| it.num_rows()).sum::<usize>(), 9000);
        batches.iter().map(|it| it.num_rows()).max().unwrap()
    };
    assert!(largest_batch("SELECT * FROM wide WHERE random() < 2").await < 1400);
    assert!(largest_batch(&format!("SELECT {} FROM range(9000)", many_columns(400))).await < 1400);
    let numbers = Vec::from_iter((0..400).filter(|it| it % 10 > 0).map(|it| format!("c{it}")));
    let greatest = format!("SELECT greatest({}) FROM wide", numbers.join(", "));
    assert!(largest_batch(&greatest).await < 1500);
    assert!(largest_batch("SELECT * FROM long").await < 2100);
    assert_eq!(largest_batch("SELECT c1 FROM wide").await, 8192);
    writing.run("SET datafusion.execution.batch_size = 4000").await;
    assert_eq!(largest_batch("SELECT * FROM wide WHERE random() < 2").await, 4000);
}

#[tokio::test(flavor = "multi_thread")]
async fn files_of_many_columns_are_all_read_by_one_partition() {
    let writing = Writing::in_mebibytes(64).await;
    for file in 0..4 {
        let rows = format!("SELECT value + {file} AS id, {} FROM range(100)", many_columns(200));
        writing.run(&format!("COPY ({rows}) TO '@wide/{file}.parquet'")).await;
    }
    writing.run("CREATE EXTERNAL TABLE wide STORED AS parquet LOCATION '@wide/'").await;
    let partitions =
        writing.session.table("wide").await.unwrap().collect_partitioned().await.unwrap();
    assert_eq!(Vec::from_iter(partitions.iter().map(|it| lines(it).len())), [400, 0]);

    let other = stock();
    run(
        &other,
        &writing.in_folder("CREATE EXTERNAL TABLE wide STORED AS parquet LOCATION '@wide/'"),
    )
    .await;
    for sql in [
        "SELECT * FROM wide ORDER BY id, c1, c2",
        "SELECT * FROM wide ORDER BY id DESC, c1 LIMIT 3",
    ] {
        assert!(writing.run(sql).await == run(&other, sql).await, "{sql}");
    }
    assert_eq!(writing.run("SELECT * FROM wide LIMIT 350").await.len(), 350);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pages_of_many_columns_are_charged_and_leave_operators_room_to_spill() {
    let writing = Writing::in_mebibytes(64).await;
    let rows = format!("SELECT value AS id, {} FROM range(20000)", many_columns(200));
    writing.run(&format!("COPY ({rows}) TO '@wide.parquet'")).await;
    let charged_while_reading = async |columns: &str| {
        let sql = writing.in_folder(&format!("SELECT {columns} FROM '@wide.parquet'"));
        let session = writing.session.clone().enable_url_table();
        let mut rows = session.sql(&sql).await.unwrap().execute_stream().await.unwrap();
        rows.next().await.unwrap().unwrap();
        writing.store.stats().used
    };
    assert!(charged_while_reading("id, c1").await < 4 * MIB);
    assert!(charged_while_reading("*").await > 32 * MIB);

    writing.run("CREATE EXTERNAL TABLE wide STORED AS parquet LOCATION '@wide.parquet'").await;
    let copy = "COPY (SELECT * FROM wide ORDER BY c1, id) TO '@sorted.parquet'";
    assert_eq!(writing.run(copy).await, ["20000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_charge_for_pages_ends_before_a_consumer_that_cannot_spill_is_refused() {
    let writing = Writing::in_mebibytes(64).await;
    let rows = format!("SELECT {} FROM range(20000)", many_columns(200));
    writing.run(&format!("COPY ({rows}) TO '@wide.parquet'")).await;
    writing.run("CREATE EXTERNAL TABLE wide STORED AS parquet LOCATION '@wide.parquet'").await;
    let sum =
        Vec::from_iter((1..200).filter(|it| it % 10 > 0).map(|it| format!("c{it}"))).join(" + ");
    writing.run("SET datafusion.execution.target_partitions = 1").await;
    // The one result has 34 MB. Its buffer doubles to 53 MiB, which must fit.
    let sql = format!(
        "SELECT length(string_agg(repeat('x', 1700 + CAST(coalesce({sum}, 0) < 0 AS BIGINT)), '')) FROM wide"
    );
    assert_eq!(writing.run(&sql).await, ["34000000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_that_only_look_partitioned_or_are_small_are_as_on_stock() {
    let writing = Writing::in_mebibytes(256).await;
    writing
        .writes_as_stock("COPY (SELECT value AS shard FROM range(300)) TO '@out/shard=0/t.arrow'")
        .await;
    writing
        .writes_as_stock(
            "COPY (SELECT * FROM range(8000) ORDER BY value DESC) TO '@out/' STORED AS csv",
        )
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_whose_columns_repeat_a_key_or_differ_from_the_table_is_written_as_on_stock() {
    let writing = Writing::in_mebibytes(32).await;
    for (name, session) in [("ours", &writing.session), ("stock", &stock())] {
        let side = async |name: &str| {
            let sql = format!(
                "SELECT value % 3 AS p, value + 10 AS {name}, value AS id_{name} FROM range(9)"
            );
            session.sql(&sql).await.unwrap().alias(name).unwrap()
        };
        let joined = side("a")
            .await
            .join(side("b").await, JoinType::Inner, &["id_a"], &["id_b"], None)
            .unwrap();
        let by_key = DataFrameWriteOptions::new().with_partition_by(vec!["p".into()]);
        let folder = writing.in_folder(&format!("@{name}/joined/"));
        joined
            .sort_by(vec![col("id_a")])
            .unwrap()
            .write_parquet(&folder, by_key, None)
            .await
            .unwrap();

        let create = format!(
            "CREATE EXTERNAL TABLE t (id BIGINT NOT NULL, s VARCHAR, p BIGINT) STORED AS csv PARTITIONED BY (p) LOCATION '@{name}/table/'"
        );
        run(session, &writing.in_folder(&create)).await;
        let rows = "SELECT nullif(value, -1) AS id, arrow_cast(value, 'Utf8') AS s, value % 3 AS p FROM range(9)";
        session.sql(rows).await.unwrap().write_table("t", Default::default()).await.unwrap();
    }
    assert_eq!(writing.contents("ours"), writing.contents("stock"));
    assert_eq!(writing.contents("ours").len(), 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dictionary_that_batches_share_is_kept_in_arrow_files_and_ends_no_row_group() {
    let writing = Writing::in_mebibytes(16).await;
    let words = StringArray::from_iter_values((0..6000).map(|it| format!("{it:0100}")));
    let keys = Int32Array::from_iter_values((0..9000).map(|it| it % 2));
    let words: ArrayRef = Arc::new(DictionaryArray::new(keys, Arc::new(words)));
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..9000));
    let rows = RecordBatch::try_from_iter([("word", words), ("value", values)]).unwrap();
    register(&writing.session, "t", &rows);

    let copy = "COPY t TO '@kept/' STORED AS arrow PARTITIONED BY (word) OPTIONS (execution.keep_partition_by_columns true)";
    assert_eq!(writing.run(copy).await, ["9000"]);
    assert_eq!(Vec::from_iter(writing.contents("kept").values().map(Vec::len)), [4500, 4500]);
    writing
        .run(&format!("COPY (SELECT word, {} FROM t) TO '@wide/t.parquet'", many_columns(60)))
        .await;
    assert_eq!(footer_of(&writing.files("wide")[""][0]).num_row_groups(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_rows_of_sorted_files_of_many_columns_come_from_any_of_them() {
    let writing = Writing::in_mebibytes(64).await;
    for (file, first) in [("a", 100), ("b", 0)] {
        let rows = format!("SELECT value + {first} AS id, {} FROM range(100)", many_columns(200));
        writing.run(&format!("COPY ({rows} ORDER BY id) TO '@wide/{file}.parquet'")).await;
    }
    writing
        .run("CREATE EXTERNAL TABLE wide STORED AS parquet LOCATION '@wide/' WITH ORDER (id)")
        .await;
    let rows = writing.run("SELECT * FROM wide ORDER BY id LIMIT 3").await;
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.split('|').next().unwrap())),
        ["0", "1", "2"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn many_columns_are_written_below_a_subquery_or_an_analysis_too() {
    let writing = Writing::in_mebibytes(16).await;
    let rows = format!(
        "SELECT {} FROM range(500) WHERE value > (SELECT min(value) FROM range(9))",
        many_columns(300)
    );
    assert_eq!(writing.run(&format!("COPY ({rows}) TO '@out/t.parquet'")).await, ["499"]);
    let analysed =
        writing.run(&format!("EXPLAIN ANALYZE COPY ({rows}) TO '@again/t.parquet'")).await;
    assert!(analysed[0].contains("sink=ForebayParquetSink"), "{analysed:?}");
    assert_eq!(writing.contents("again")[""].len(), 499);
}
