//! Files whose dictionaries each fit their keys, and do not fit them together.

use crate::support::*;
use datafusion::arrow::array::{ArrayRef, DictionaryArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::SessionContext;
use forebay_datafusion::SessionExt;
use std::{fs::File, path::Path, sync::Arc};

const FILES: usize = 4;
const LABELS_IN_FILE: usize = 100;

/// Registers `t`, with a label of its own in each row, and `plain`, which has them as text.
async fn register_labels(session: &SessionContext, folder: &Path) {
    for file in 0..FILES {
        let ids = file * LABELS_IN_FILE..(file + 1) * LABELS_IN_FILE;
        let labels = Vec::from_iter(ids.clone().map(|id| format!("label {id}")));
        let labels = DictionaryArray::<Int8Type>::from_iter(labels.iter().map(String::as_str));
        let ids = Int64Array::from_iter_values(ids.map(|id| id as i64));
        let columns: [(_, ArrayRef); 2] = [("id", Arc::new(ids)), ("label", Arc::new(labels))];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let file = File::create(folder.join(format!("{file}.parquet"))).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }
    session.register_parquet("t", folder.to_str().unwrap(), Default::default()).await.unwrap();
    let rows = FILES * LABELS_IN_FILE;
    let plain = format!("SELECT value AS id, 'label ' || value AS label FROM range({rows})");
    run(session, &format!("CREATE VIEW plain AS {plain}")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_give_all_the_rows_in_the_declared_types() {
    let (store, folder) = (store(64), tempfile::tempdir().unwrap());
    let session = session(&store).await;
    register_labels(&session, folder.path()).await;
    let queries = [
        "SELECT * FROM $t ORDER BY id",
        "SELECT * FROM $t ORDER BY label DESC LIMIT 300",
        "SELECT label, count(*) FROM $t GROUP BY label ORDER BY 1",
        "SELECT a.label, b.label FROM $t a JOIN $t b ON a.id = b.id + 1 ORDER BY a.id",
        "SELECT a.id FROM $t a JOIN $t b USING (label) WHERE a.label <> 'label 7' ORDER BY 1",
        "SELECT label FROM $t WHERE id % 3 = 0 UNION ALL SELECT label FROM $t ORDER BY 1",
        "SELECT lag(label) OVER (ORDER BY id) FROM $t ORDER BY id",
        "SELECT array_agg(label ORDER BY id) FROM $t GROUP BY id / 2 ORDER BY 1",
        "SELECT label FROM $t WHERE label IN ('label 1', 'label 399') OR label LIKE '%5' ORDER BY 1",
    ];
    for is_cached in [false, true] {
        if is_cached {
            session.cache_table("t").await.unwrap();
        }
        for query in queries {
            let frame = session.sql(&query.replace("$t", "t")).await.unwrap();
            let types = |schema: &datafusion::arrow::datatypes::Schema| {
                Vec::from_iter(schema.fields().iter().map(|it| it.data_type().clone()))
            };
            let declared = types(frame.schema().as_arrow());
            let found = frame.collect().await.unwrap_or_else(|error| panic!("{query}: {error}"));
            assert!(found.iter().all(|batch| types(&batch.schema()) == declared), "{query}");
            assert_eq!(
                lines(&found),
                run(&session, &query.replace("$t", "plain")).await,
                "{query}"
            );
        }
    }
    let shown = run(&session, "SELECT DISTINCT arrow_typeof(label) FROM t").await;
    assert_eq!(shown, ["Dictionary(Int8, Utf8)"]);
}
