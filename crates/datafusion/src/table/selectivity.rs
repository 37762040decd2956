//! Estimating how many rows pass a scan's filters on text, from the table's first rows.
//!
//! DataFusion judges a filter by its columns' bounds, which for text it cannot do, and then guesses that a fifth of the
//! rows pass. A filter on a name or a category often passes far fewer. Knowing that lets the planner build a join on
//! those rows, once for all tasks, and so hand their keys to the scan of the other side.

use super::filter::physical_predicate;
use super::snapshot::TableSnapshot;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::{Expr, utils::conjunction};
use futures::TryStreamExt;
use std::collections::BTreeSet;

pub const SAMPLE_ROWS: usize = 8192;

/// Whether a filter tests any column of text.
pub fn tests_text(filter: &Expr, schema: &Schema) -> bool {
    filter.column_refs().into_iter().any(|column| {
        schema.field_with_name(column.name()).is_ok_and(|field| match field.data_type() {
            DataType::Dictionary(_, values) => values.is_string(),
            other => other.is_string(),
        })
    })
}

/// The share of the first rows that pass all those of `filters` that test text.
///
/// `None` if there is no such filter, the rows cannot be read, or [none passes](share_passing).
pub async fn share_passing_text_filters(
    snapshot: &TableSnapshot,
    schema: &Schema,
    filters: &[Expr],
) -> Option<f64> {
    let filter = conjunction(filters.iter().filter(|it| tests_text(it, schema)).cloned())?;
    let columns = filter.column_refs().into_iter().map(|it| schema.index_of(it.name()).ok());
    let columns = columns.collect::<Option<BTreeSet<_>>>()?;
    let scan = snapshot.partitions.first()?.scan().columns(columns);
    let scan = scan.limit(SAMPLE_ROWS).batch_size(SAMPLE_ROWS);
    share_passing(&filter, &scan.stream().ok()?.try_next().await.ok()??)
}

/// `None` if no row passes, since the table may be sorted by what is tested, and have any number of them further on.
pub fn share_passing(filter: &Expr, sample: &RecordBatch) -> Option<f64> {
    let passes = physical_predicate(sample.schema_ref(), filter).ok()?.evaluate(sample).ok()?;
    let passing = passes.into_array(sample.num_rows()).ok()?.as_boolean_opt()?.true_count();
    (passing > 0).then(|| passing as f64 / sample.num_rows() as f64)
}
