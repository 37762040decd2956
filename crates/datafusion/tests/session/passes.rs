//! Parquet row groups that have too many columns to be read in one pass.

use crate::support::*;
use datafusion::arrow::array::{
    Array, ArrayRef, FixedSizeListArray, Int32Array, LargeListArray, ListArray, MapArray,
    RecordBatch, StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use datafusion::parquet::{basic::Compression, file::properties::WriterProperties};
use datafusion::prelude::SessionContext;
use forebay::Store;
use futures::StreamExt;
use std::{fs, path::Path, sync::Arc};
use tempfile::TempDir;

/// Each has a decompressor, so that a row group of any length is too large for a reader in 64 MiB.
pub const FILLERS: usize = 200;
const ROWS: usize = 1000;
const GROUP_ROWS: usize = 300;

/// The columns of [`mixed`] and some nested ones, on both sides of many others.
pub async fn wide_rows(seed: u64, fillers: usize) -> Vec<RecordBatch> {
    let session = stock();
    register(&session, "mixed", &mixed(seed, ROWS));
    let fillers =
        Vec::from_iter((0..fillers).map(|it| format!("id * {it} + k AS x{it}"))).join(", ");
    let query = format!(
        "SELECT *, CASE WHEN b THEN named_struct('a', k, 'inner', named_struct('t', w)) END AS early, \
         7 AS constant, {fillers}, named_struct('a', v, 't', s) AS late FROM mixed ORDER BY id"
    );
    session.sql(&query).await.unwrap().collect().await.unwrap()
}

pub fn encoded(rows: &[RecordBatch]) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_write_batch_size(50)
        .set_data_page_row_count_limit(50);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows[0].schema(), Some(properties.build())).unwrap();
    rows.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

/// Two partitions of a table, of which the second lacks some columns.
async fn files() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (part, fillers) in [(1, FILLERS), (2, FILLERS - 20)] {
        let path = folder.path().join(format!("part={part}"));
        fs::create_dir(&path).unwrap();
        fs::write(path.join("a.parquet"), encoded(&wide_rows(part, fillers).await)).unwrap();
    }
    folder
}

/// Ours and stock's, each with the files as `t`.
pub async fn sessions(store: &Store, folder: &Path, setting: &str) -> [SessionContext; 2] {
    let sessions = [session(store).await, stock()];
    for session in &sessions {
        run(session, &format!("SET datafusion.{setting}")).await;
        let location = folder.display();
        run(session, &format!("CREATE EXTERNAL TABLE t STORED AS parquet LOCATION '{location}/'"))
            .await;
    }
    sessions
}

fn sum_of_fillers() -> String {
    let sums = (0..FILLERS).step_by(20).map(|first| {
        let terms = Vec::from_iter((first..first + 20).map(|it| format!("x{it}")));
        format!("coalesce({}, 0)", terms.join(" + "))
    });
    Vec::from_iter(sums).join(" + ")
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_read_in_passes_are_those_of_the_stock_engine() {
    let (store, folder) = (store(64), files().await);
    let sum = sum_of_fillers();
    let queries = [
        "SELECT * FROM t".to_owned(),
        "SELECT * FROM t WHERE id BETWEEN 290 AND 420 OR id = 999".into(),
        "SELECT * FROM t WHERE k = 3 AND part = '2'".into(),
        "SELECT * FROM t ORDER BY id DESC, part LIMIT 7".into(),
        "SELECT * FROM t WHERE part = '1' LIMIT 310".into(),
        "SELECT *, arrow_field(k), arrow_field(late.a) FROM t WHERE id < 50".into(),
        "SELECT *, file_row_index(), input_file_name() FROM t WHERE id > 700".into(),
        format!(
            "SELECT early.inner.t, late.a, late, CASE WHEN v <> 0 THEN 6 / v END, {sum} FROM t"
        ),
    ];
    for setting in ["execution.batch_size = 64", "execution.parquet.pushdown_filters = true"] {
        let [ours, stock] = sessions(&store, folder.path(), setting).await;
        for query in &queries {
            let (rows, nodes) = analyse(&ours, query).await;
            assert_eq!(sorted(rows), sorted(run(&stock, query).await), "{setting}: {query}");
            let scan = nodes.iter().find(|node| node.name() == "DataSourceExec").unwrap();
            assert!(scan.metrics().unwrap().spill_count() > Some(1), "{setting}: {query}");
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn passes_keep_the_order_and_count_rows_and_bytes_once() {
    let (store, folder) = (store(64), files().await);
    let sessions = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    let mut outcomes = Vec::new();
    for session in &sessions {
        let (rows, nodes) =
            analyse(session, "SELECT * FROM t WHERE part = '1' AND id >= 300").await;
        let scan = nodes.last().unwrap().metrics().unwrap();
        outcomes.push((rows, scan.output_rows(), metric(&nodes, "bytes_scanned")));
    }
    assert_eq!(outcomes[0].0.len(), ROWS - GROUP_ROWS);
    assert_eq!(outcomes[0], outcomes[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_group_that_fits_is_read_in_one_pass() {
    let folder = files().await;
    for (mebibytes, query) in [(64, "SELECT x1, x2, early FROM t"), (160, "SELECT * FROM t")] {
        let store = store(mebibytes);
        let [ours, _] = sessions(&store, folder.path(), "execution.target_partitions = 2").await;
        let (rows, nodes) = analyse(&ours, query).await;
        let spills = nodes.iter().filter_map(|node| node.metrics()?.spill_count());
        assert_eq!((rows.len(), spills.sum::<usize>()), (2 * ROWS, 0), "{query}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_is_dropped_frees_its_passes_and_its_rows_hold_none() {
    let (store, folder) = (store(64), files().await);
    let [ours, _] = sessions(&store, folder.path(), "execution.batch_size = 10").await;
    let mut rows = ours.sql("SELECT * FROM t").await.unwrap().execute_stream().await.unwrap();
    let first = rows.next().await.unwrap().unwrap();
    drop((rows, ours));
    empties(&store).await;
    assert_eq!(lines(&[first]).len(), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn passes_over_an_encrypted_file_are_sealed() {
    let (store, folder) = (store(64), tempfile::tempdir().unwrap());
    let (ours, stock, key) = (session(&store).await, stock(), "30313233343536373839303132333435");
    let file = format!("{}/a.parquet", folder.path().display());
    stock.register_batch("rows", wide_rows(1, FILLERS).await.remove(0)).unwrap();
    let write = format!(
        "COPY rows TO '{file}' OPTIONS ('format.crypto.file_encryption.encrypt_footer' 'true', \
         'format.crypto.file_encryption.footer_key_as_hex' '{key}')"
    );
    run(&stock, &write).await;
    let create = format!(
        "CREATE EXTERNAL TABLE t STORED AS parquet LOCATION '{file}' \
         OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' '{key}')"
    );
    run(&ours, &create).await;
    let (rows, nodes) = analyse(&ours, "SELECT * FROM t").await;
    assert_eq!(rows, run(&stock, "SELECT * FROM rows").await);
    // A sealed batch is one row.
    let scan = nodes.last().unwrap().metrics().unwrap();
    assert!(scan.spill_count() > Some(1));
    assert_eq!(scan.spilled_rows(), scan.spill_count());
}

#[tokio::test(flavor = "multi_thread")]
async fn passes_over_a_few_rows_fetch_only_their_pages() {
    let (store, folder) = (store(64), tempfile::tempdir().unwrap());
    let columns = (0..FILLERS).map(|it| format!("sqrt(value + {it}) AS x{it}"));
    let (columns, file) = (Vec::from_iter(columns).join(", "), folder.path().join("a.parquet"));
    let write = format!(
        "COPY (SELECT value AS id, {columns} FROM range(8000)) TO '{}' \
         OPTIONS (dictionary_enabled false, data_page_row_count_limit 1000)",
        file.display()
    );
    run(&stock(), &write).await;
    // A footer from the cache would have its index already.
    let [ours, _] = sessions(&store, folder.path(), "runtime.metadata_cache_limit = '0K'").await;
    let (rows, nodes) = analyse(&ours, "SELECT * FROM t WHERE id = 5").await;
    assert_eq!(rows.len(), 1);
    assert!(nodes.last().unwrap().metrics().unwrap().spill_count() > Some(1));
    assert!(metric(&nodes, "bytes_scanned") < fs::metadata(file).unwrap().len() as usize / 4);
}

fn field_for(name: &str, column: &dyn Array) -> FieldRef {
    Field::new(name, column.data_type().clone(), column.null_count() > 0).into()
}

fn nulls(rows: usize, every: usize) -> Option<NullBuffer> {
    Some((0..rows).map(|row| row % every != 1).collect())
}

fn struct_of(columns: Vec<ArrayRef>, nulls: Option<NullBuffer>) -> ArrayRef {
    let fields = columns.iter().enumerate().map(|(index, it)| field_for(&format!("f{index}"), it));
    Arc::new(StructArray::new(fields.collect(), columns, nulls))
}

/// Some of its fields can be null, and others cannot. Half are in an inner struct, which itself cannot.
pub fn wide_struct(rows: usize, fields: usize) -> ArrayRef {
    let column = |field: usize| -> ArrayRef {
        let values = (0..rows).map(|row| (row * fields + field) as i32);
        match field % 3 {
            0 => Arc::new(Int32Array::from_iter_values(values)),
            1 => Arc::new(Int32Array::new(values.collect(), nulls(rows, 4))),
            _ => Arc::new(StringArray::from_iter_values(values.map(|it| format!("{it:020}")))),
        }
    };
    let mut columns = Vec::from_iter((0..fields / 2).map(column));
    columns.insert(1, struct_of((fields / 2..fields).map(column).collect(), None));
    struct_of(columns, nulls(rows, 5))
}

/// Each kind of nested column, with more fields than one pass can read.
fn nested_rows() -> RecordBatch {
    let (rows, fields) = (60, 110);
    let lengths = || (0..rows).map(|row| if row % 7 == 1 { 0 } else { row % 3 });
    let (items, nulls) = (wide_struct(lengths().sum(), fields), nulls(rows, 7));
    let item = field_for("item", &items);
    let keys = Arc::new(Int32Array::from_iter_values(0..items.len() as i32));
    let entries = struct_of(vec![keys, items.clone()], None);
    let offsets = OffsetBuffer::from_lengths(lengths());
    let map = MapArray::new(
        field_for("entries", &entries),
        offsets.clone(),
        entries.to_data().into(),
        nulls.clone(),
        false,
    );
    let list = ListArray::new(item.clone(), offsets, items.clone(), nulls.clone());
    let offsets = OffsetBuffer::from_lengths(lengths());
    let large = LargeListArray::new(item.clone(), offsets, items, nulls.clone());
    let pairs = FixedSizeListArray::new(item, 2, wide_struct(2 * rows, fields), nulls.clone());
    let columns: [(_, ArrayRef); _] = [
        ("id", Arc::new(Int32Array::from_iter_values(0..rows as i32))),
        ("s", wide_struct(rows, fields)),
        ("list", Arc::new(list)),
        ("map", Arc::new(map)),
        ("pairs", Arc::new(pairs)),
        ("deep", struct_of(vec![Arc::new(large)], nulls)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn folder_with(file: Vec<u8>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.parquet"), file).unwrap();
    folder
}

async fn spills_and_gives_what_stock_does(
    [ours, stock]: &[SessionContext; 2],
    query: &str,
) -> usize {
    let (rows, nodes) = analyse(ours, query).await;
    assert!(!rows.is_empty() && rows == run(stock, query).await, "{query}");
    nodes.last().unwrap().metrics().unwrap().spill_count().unwrap_or(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn passes_divide_structs_lists_and_maps() {
    let (store, folder) = (store(32), folder_with(encoded(&[nested_rows()])));
    for setting in ["execution.batch_size = 16", "execution.parquet.pushdown_filters = true"] {
        let sessions = sessions(&store, folder.path(), setting).await;
        // Stock cannot sort some of what it reads from this file.
        sessions[1].deregister_table("t").unwrap();
        sessions[1].register_batch("t", nested_rows()).unwrap();
        // What a field is under a null struct differs between a file and a batch.
        let fields = "CASE WHEN id % 5 <> 1 THEN struct(s.f2, s.f1) END, deep.f0, map[4::int]";
        for columns in ["s", "list", "map", "pairs", "deep", fields, "*"] {
            let query = format!("SELECT {columns} FROM t WHERE id % 4 <> 2 ORDER BY id");
            assert!(spills_and_gives_what_stock_does(&sessions, &query).await > 1, "{query}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn passes_read_only_the_fields_that_the_table_declares() {
    let (store, folder) = (store(32), folder_with(encoded(&[nested_rows()])));
    let sessions = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    let all = Vec::from_iter((2..56).rev().map(|it| format!("f{it} varchar"))).join(", ");
    let create = format!(
        "CREATE EXTERNAL TABLE u (s STRUCT<{all}, f0 bigint, absent int>, list STRUCT<{all}>[], none int) \
         STORED AS parquet LOCATION '{}/'",
        folder.path().display()
    );
    let mut bytes = Vec::new();
    for session in &sessions {
        run(session, &create).await;
        bytes.push(metric(&analyse(session, "SELECT * FROM u").await.1, "bytes_scanned"));
    }
    assert_eq!(bytes[0], bytes[1]);
    assert!(spills_and_gives_what_stock_does(&sessions, "SELECT * FROM u").await > 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn very_many_passes_are_merged_as_they_go() {
    let rows = RecordBatch::try_from_iter([("s", wide_struct(8, 2600))]).unwrap();
    let (store, folder) = (store(32), folder_with(encoded(&[rows])));
    let sessions = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    assert!(spills_and_gives_what_stock_does(&sessions, "SELECT * FROM t").await > 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn row_groups_whose_ordinals_repeat_give_each_row_once() {
    let mut file = encoded(&wide_rows(1, FILLERS).await);
    let footer = ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(file.clone()));
    let mut footer = footer.unwrap().into_builder();
    for group in footer.take_row_groups() {
        footer = footer.add_row_group(group.into_builder().set_ordinal(0).build().unwrap());
    }
    // Readers find the last footer.
    ParquetMetaDataWriter::new(&mut file, &footer.build()).finish().unwrap();
    let (store, folder) = (store(64), folder_with(file));
    let sessions = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    assert!(spills_and_gives_what_stock_does(&sessions, "SELECT * FROM t").await > 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_counts_the_rows_that_pass_a_pushed_filter() {
    let (store, folder) = (store(64), files().await);
    let sessions = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    for session in &sessions {
        run(session, "SET datafusion.execution.parquet.pushdown_filters = true").await;
    }
    let query = "SELECT * FROM t WHERE part = '1' AND id % 3 = 1 AND x7 > 900 LIMIT 110";
    assert!(spills_and_gives_what_stock_does(&sessions, query).await > 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_required_list_of_fixed_size_may_lie_under_a_null_struct() {
    let items = Arc::new(Int32Array::from_iter_values(0..16));
    let pairs = Arc::new(FixedSizeListArray::new(field_for("item", &*items), 2, items, None));
    let column = struct_of(vec![pairs, wide_struct(8, 110)], nulls(8, 3));
    let rows = RecordBatch::try_from_iter([("s", column)]).unwrap();
    let (store, folder) = (store(32), folder_with(encoded(&[rows])));
    let sessions = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    assert!(spills_and_gives_what_stock_does(&sessions, "SELECT * FROM t").await > 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn wide_structs_lists_and_maps_are_also_written_a_few_leaves_at_a_time() {
    let (store, folder) = (store(32), tempfile::tempdir().unwrap());
    let (ours, stock, file) = (session(&store).await, stock(), folder.path().join("a.parquet"));
    ours.register_batch("t", nested_rows()).unwrap();
    let copy = format!("COPY t TO '{}' OPTIONS (max_row_group_size 25)", file.display());
    assert_eq!(run(&ours, &copy).await, ["60"]);
    let read = stock.read_parquet(file.to_str().unwrap(), Default::default()).await.unwrap();
    assert_eq!(rows_of(read).await.unwrap(), lines(&[nested_rows()]));
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_in_passes_finish_in_company() {
    let (store, folder) = (store(48), files().await);
    let [ours, stock] = sessions(&store, folder.path(), "execution.target_partitions = 2").await;
    let wanted = sorted(run(&stock, "SELECT * FROM t").await);
    let scans = (0..6).map(|_| {
        let ours = ours.clone();
        tokio::spawn(async move { sorted(run(&ours, "SELECT * FROM t").await) })
    });
    for rows in futures::future::try_join_all(scans).await.unwrap() {
        assert!(rows == wanted);
    }
}
