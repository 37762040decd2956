//! Drops the rows of a scan that a join further up is known not to match.
//!
//! A hash join with many keys publishes a lookup in its own table, as a part of its dynamic filter. The store
//! cannot apply that, so it is applied to the batches. The join looks the remaining rows up again, so a lookup
//! is given up if it drops too few to pay for itself.

use super::key_bitmap::KeyBitmapLookup;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::HashTableLookupExpr;
use std::sync::Arc;

/// A lookup is judged after so many rows.
const TRIAL_ROWS: usize = 16_384;
/// It stays for as long as at most this share of its rows have passed.
const MAX_PASSING_SHARE: f64 = 0.5;

/// Whether a part of a dynamic filter is a lookup in memory that belongs to its join.
pub fn is_join_lookup(condition: &Arc<dyn PhysicalExpr>) -> bool {
    condition.is::<HashTableLookupExpr>() || condition.is::<KeyBitmapLookup>()
}

#[derive(Default)]
pub struct JoinLookups(Vec<JoinLookup>);

struct JoinLookup {
    condition: Arc<dyn PhysicalExpr>,
    rows_seen: usize,
    rows_passed: usize,
}

impl JoinLookup {
    fn passing_share(&self) -> f64 {
        self.rows_passed as f64 / self.rows_seen.max(1) as f64
    }
}

impl JoinLookups {
    /// Whether a condition on rows of this schema is a lookup that can be trusted.
    pub fn takes(condition: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
        // The join takes the two zeros of a float for one key, which their hashes may not.
        let is_plain = |it: &DataType| {
            it.is_integer() || it.is_temporal() || it.is_decimal() || it.is_string()
        };
        is_join_lookup(condition)
            && condition
                .children()
                .iter()
                .all(|key| key.data_type(schema).is_ok_and(|it| is_plain(&it)))
    }

    /// Adds a condition, if it is one that this [takes](Self::takes).
    pub fn offer(&mut self, condition: &Arc<dyn PhysicalExpr>, schema: &Schema) {
        if Self::takes(condition, schema) {
            self.0.push(JoinLookup { condition: condition.clone(), rows_seen: 0, rows_passed: 0 });
        }
    }

    pub fn apply(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        for lookup in &mut self.0 {
            let rows = batch.num_rows();
            lookup.rows_seen += rows;
            // A key that fails to be worked out may be in a row that would never have reached the join.
            if rows > 0
                && let Ok(passes) = lookup.condition.evaluate(&batch)
            {
                batch = filter_record_batch(&batch, passes.into_array(rows)?.as_boolean())?;
            }
            lookup.rows_passed += batch.num_rows();
        }
        self.0.retain(|it| it.rows_seen < TRIAL_ROWS || it.passing_share() <= MAX_PASSING_SHARE);
        self.0.sort_by(|a, b| a.passing_share().total_cmp(&b.passing_share()));
        Ok(batch)
    }
}
