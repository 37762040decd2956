//! Parquet row groups that are too large to be read in one pass.

use crate::support::*;
use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::{basic::Compression, file::properties::WriterProperties};
use datafusion::prelude::SessionContext;
use forebay::Store;
use futures::StreamExt;
use std::{fs, path::Path};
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
async fn sessions(store: &Store, folder: &Path, setting: &str) -> [SessionContext; 2] {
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
async fn a_scan_spills_nothing_that_it_has_decrypted() {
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
    assert_eq!(nodes.last().unwrap().metrics().unwrap().spill_count(), None);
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
