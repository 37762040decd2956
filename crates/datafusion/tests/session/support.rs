//! Sessions, tables and ways to compare results.

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::Int8Type;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::MemTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use forebay::{MIB, Store};
use forebay_datafusion::SessionExt;
use std::sync::Arc;
use std::time::Duration;

pub fn store(mebibytes: usize) -> Store {
    Store::builder().memory(mebibytes * MIB).build().unwrap()
}

pub fn stock() -> SessionContext {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2))
}

/// With two partitions, however small the budget.
pub async fn session(store: &Store) -> SessionContext {
    let session = stock().with_forebay(store).unwrap();
    run(&session, "SET datafusion.execution.target_partitions = 2").await;
    session
}

/// Rows of many types, with nulls, repeated keys and awkward floats.
pub fn mixed(seed: u64, rows: usize) -> RecordBatch {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let mut picks = |choices: usize| -> Vec<Option<usize>> {
        (0..rows).map(|_| (rng.u8(..10) > 0).then(|| rng.usize(..choices))).collect()
    };
    let floats = [0.0, -0.0, 1.5, -2.25, f64::NAN, f64::INFINITY, -f64::NAN];
    let words =
        ["", "ash", "ashen", "50%", "a_b", "é", "a word that is longer than any prefix kept"];
    let ints = |picks: Vec<Option<usize>>| picks.into_iter().map(|it| it.map(|it| it as i32 - 3));
    let texts = |picks: Vec<Option<usize>>| picks.into_iter().map(move |it| it.map(|it| words[it]));
    let cents = Decimal128Array::from_iter(ints(picks(500)).map(|it| it.map(i128::from)));
    let columns: [(_, ArrayRef); _] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("k", Arc::new(Int32Array::from_iter(ints(picks(40))))),
        ("v", Arc::new(Int32Array::from_iter(ints(picks(9))))),
        ("f", Arc::new(Float64Array::from_iter(picks(7).iter().map(|it| it.map(|it| floats[it]))))),
        ("s", Arc::new(StringArray::from_iter(texts(picks(7))))),
        ("w", Arc::new(StringViewArray::from_iter(texts(picks(7))))),
        ("c", Arc::new(DictionaryArray::<Int8Type>::from_iter(texts(picks(7))))),
        ("m", Arc::new(cents.with_precision_and_scale(9, 2).unwrap())),
        ("d", Arc::new(Date32Array::from_iter(ints(picks(30))))),
        ("b", Arc::new(BooleanArray::from_iter(picks(2).iter().map(|it| it.map(|it| it == 0))))),
    ];
    let columns = columns.map(|(name, array)| (name, array, name != "id"));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// Registers the rows in two partitions.
pub fn register(session: &SessionContext, name: &str, rows: &RecordBatch) {
    let half = rows.num_rows() / 2;
    let halves = vec![vec![rows.slice(0, half)], vec![rows.slice(half, rows.num_rows() - half)]];
    let table = MemTable::try_new(rows.schema(), halves).unwrap();
    session.register_table(name, Arc::new(table)).unwrap();
}

/// `CREATE TABLE name definition`, for a table of DataFusion's own kind, which is outside the store.
pub async fn create_on_heap(session: &SessionContext, name: &str, definition: &str) {
    let other = stock();
    run(&other, &format!("CREATE TABLE {name} {definition}")).await;
    session.register_table(name, other.table_provider(name).await.unwrap()).unwrap();
}

/// A query of `rows` rows that do not compress: `id`, and a `hash` and a `text` made from it.
pub fn noise(rows: usize) -> String {
    format!(
        "SELECT id, hash, hash || ' ' || (hash % 999331) AS text FROM \
         (SELECT value AS id, value * value % 2147483647 * 2654435761 % 4294967291 AS hash \
          FROM range({rows}))"
    )
}

pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let (options, mut lines) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in batches {
        let columns =
            batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap());
        let columns: Vec<_> = columns.collect();
        lines.extend((0..batch.num_rows()).map(|row| {
            columns.iter().map(|it| it.value(row).to_string()).collect::<Vec<_>>().join("|")
        }));
    }
    lines
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

pub async fn rows_of(frame: DataFrame) -> Result<Vec<String>> {
    Ok(lines(&frame.collect().await?))
}

pub async fn try_run(session: &SessionContext, sql: &str) -> Result<Vec<String>> {
    rows_of(session.sql(sql).await?).await
}

pub async fn run(session: &SessionContext, sql: &str) -> Vec<String> {
    try_run(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// The rows, and every node of the plan that gave them.
pub async fn analyse(
    session: &SessionContext,
    sql: &str,
) -> (Vec<String>, Vec<Arc<dyn ExecutionPlan>>) {
    let plan = session.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let rows = collect(plan.clone(), session.task_ctx()).await;
    let mut nodes = Vec::new();
    plan.apply(|node| {
        nodes.push(node.clone());
        Ok(TreeNodeRecursion::Continue)
    })
    .unwrap();
    (lines(&rows.unwrap_or_else(|error| panic!("{sql}: {error}"))), nodes)
}

pub fn metric(nodes: &[Arc<dyn ExecutionPlan>], name: &str) -> usize {
    let values = nodes.iter().filter_map(|node| node.metrics()?.sum_by_name(name));
    values.map(|value| value.as_usize()).sum()
}

pub fn has(nodes: &[Arc<dyn ExecutionPlan>], name: &str) -> bool {
    nodes.iter().any(|node| node.name() == name)
}

/// The message of a resources-exhausted error.
pub fn exhausted(error: &DataFusionError) -> &str {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(message) => message,
        other => panic!("not out of resources: {other:?}"),
    }
}

/// Waits for tasks that were cancelled to be dropped.
pub async fn settles(what: &str, done: impl Fn() -> bool) {
    for _ in 0..6000 {
        if done() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}

pub async fn empties(store: &Store) {
    settles("all is freed", || (store.stats().used, store.stats().disk_bytes) == (0, 0)).await;
}
