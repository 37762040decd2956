//! Parquet row groups that are too large to be fetched at once.

use crate::passes::sessions;
use crate::support::*;
use datafusion::arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::physical_plan::collect;
use forebay::MIB;
use futures::TryStreamExt;
use std::{fs, os::unix::fs::FileExt, sync::Arc};
use tempfile::TempDir;

const ROWS: i64 = 20_000;
const FILE: &str = "a.parquet";

/// One row group with 20 MB of text and 20 MB of lists. Like many writers' files, it does not say where its pages are.
fn long_values() -> TempDir {
    long_values_in_pages_of(MIB)
}

fn long_values_in_pages_of(page_bytes: usize) -> TempDir {
    let texts = (0..ROWS).map(|id| (id % 50 != 0).then(|| format!("{id:01000}")));
    let lists = (0..ROWS).map(|id| Some((0..id % 250).map(move |item| Some(id * item))));
    let columns: [(_, ArrayRef); _] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS))),
        ("text", Arc::new(StringArray::from_iter(texts))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_size_limit(page_bytes)
        .set_dictionary_enabled(false);
    let folder = tempfile::tempdir().unwrap();
    let file = fs::File::create(folder.path().join(FILE)).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();
    folder
}

/// One thread, so that nothing may block it while a page is fetched.
#[tokio::test]
async fn long_columns_are_read_a_few_pages_at_a_time() {
    let (store, folder) = (store(32), long_values());
    let queries = [
        "SELECT count(text), sum(length(text)), max(text), sum(text::bigint * id) FROM t",
        "SELECT id, list FROM t WHERE id % 997 = 0 ORDER BY id",
        "SELECT * FROM t WHERE text LIKE '%7007' AND id > 8000 ORDER BY id",
        "SELECT count(*) FROM t WHERE text LIKE '%77'",
        "SELECT * FROM t WHERE text LIKE '%x'",
    ];
    for setting in ["execution.target_partitions = 1", "execution.parquet.pushdown_filters = true"]
    {
        let [ours, stock] = sessions(&store, folder.path(), setting).await;
        for query in queries {
            let (rows, nodes) = analyse(&ours, query).await;
            assert_eq!(rows, run(&stock, query).await, "{setting}: {query}");
            let spills = nodes.last().unwrap().metrics().unwrap().spill_count();
            assert_eq!(spills.unwrap_or(0), 0, "{setting}: {query}");
        }
        let usage = store.account().usage();
        let reads = usage.accounts().iter().find(|it| it.name == "file reads").unwrap();
        assert!((MIB..7 * MIB).contains(&reads.peak), "{setting}: {reads:?}");
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_rows_need_only_the_first_pages() {
    let (store, folder) = (store(32), long_values());
    let [ours, stock] = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    let (rows, nodes) = analyse(&ours, "SELECT * FROM t LIMIT 5").await;
    assert_eq!(rows, run(&stock, "SELECT * FROM t LIMIT 5").await);
    assert!(metric(&nodes, "bytes_scanned") < 8 * MIB);
    drop((nodes, ours));
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_in_the_middle_of_a_column_fails_the_query() {
    let (store, folder) = (store(32), long_values());
    let [ours, _] = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    let file = fs::OpenOptions::new().write(true).open(folder.path().join(FILE)).unwrap();
    file.write_all_at(&vec![0xff; 3 * MIB], 10 * MIB as u64).unwrap();
    let error = try_run(&ours, "SELECT max(length(text)) FROM t").await.unwrap_err();
    assert!(error.to_string().contains("Parquet"), "{error}");
    drop(ours);
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pushed_filter_stops_at_the_limit() {
    let (store, folder) = (store(32), long_values());
    let [ours, _] = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    run(&ours, "SET datafusion.execution.parquet.pushdown_filters = true").await;
    let query = "SELECT length(text) FROM t WHERE 1 / (19999 - id) = 0 LIMIT 2";
    assert_eq!(run(&ours, query).await, ["NULL", "1000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn long_lists_get_short_batches() {
    let (store, folder) = (store(32), long_values());
    let [ours, _] = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
    // The filter puts the scan's batches together.
    let frame = ours.sql("SELECT list FROM t WHERE id % 10 > 0").await.unwrap();
    let batches = frame.collect().await.unwrap();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 18_000);
    assert!(batches.iter().all(|batch| batch.num_rows() < 2500));
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_are_charged_by_their_true_size() {
    for (page_bytes, charge) in [(MIB, 0..2 * MIB), (64 * MIB, 18 * MIB..20 * MIB)] {
        let (store, folder) = (store(320), long_values_in_pages_of(page_bytes));
        let [ours, _] = sessions(&store, folder.path(), "execution.target_partitions = 1").await;
        let frame = ours.sql("SELECT text FROM t").await.unwrap();
        let mut rows = frame.execute_stream().await.unwrap();
        rows.try_next().await.unwrap().unwrap();
        let usage = store.account().usage();
        let pages = usage.accounts().iter().find(|it| it.name == "Parquet pages").unwrap();
        assert!(charge.contains(&pages.used), "{pages:?}");
        drop((rows, ours));
        empties(&store).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filtered_scan_of_no_columns_gives_whole_batches() {
    let (store, folder) = (store(32), long_values());
    let setting = "execution.parquet.pushdown_filters = true";
    let [ours, _] = sessions(&store, folder.path(), setting).await;
    let (rows, nodes) = analyse(&ours, "SELECT count(*) FROM t WHERE text LIKE '%1'").await;
    assert_eq!(rows, ["2000"]);
    let scan = nodes.last().unwrap().clone().reset_state().unwrap();
    let batches = collect(scan, ours.task_ctx()).await.unwrap();
    assert!((1..10).contains(&batches.len()));
}
