//! Finding the runs of adjacent rows with equal keys, in rows that come a batch at a time.

use super::ordered_keys::in_sortable_form;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, partition};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use std::{ops::Range, sync::Arc};

#[derive(Default)]
pub struct RunFinder {
    /// The keys of the previous batch's last row.
    last_key: Option<Vec<ArrayRef>>,
}

/// How the rows of a batch fall into runs.
#[derive(Default)]
pub struct Runs {
    /// How many rows at its start belong to the last run of the batch before.
    pub continued: usize,
    /// The runs that start in it. The last may go on in the next batch.
    pub started: Vec<Range<usize>>,
    /// The keys of its rows.
    pub keys: Vec<ArrayRef>,
}

impl RunFinder {
    /// With no keys, all rows make one run.
    pub fn split<'a>(
        &mut self,
        batch: &RecordBatch,
        keys: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>,
    ) -> Result<Runs> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(Runs::default());
        }
        let keys = keys.into_iter().map(|key| key.evaluate(batch)?.into_array(rows));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut started = runs_of_equal_keys(&keys, rows)?;
        let previous =
            self.last_key.replace(keys.iter().map(|key| key.slice(rows - 1, 1)).collect());
        let continued = match previous {
            Some(previous) if first_row_has_key(&keys, &previous)? => started.remove(0).end,
            _ => 0,
        };
        Ok(Runs { continued, started, keys })
    }
}

fn runs_of_equal_keys(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    if keys.is_empty() {
        return Ok(std::iter::once(0..rows).collect());
    }
    // Keys are equal here exactly if the sort brings them together.
    let keys = keys.iter().map(|key| in_sortable_form(key.clone(), Default::default()));
    Ok(partition(&keys.collect::<Result<Vec<_>>>()?)?.ranges())
}

/// Whether the first row of `keys` equals `key`, which is one row of the same columns.
fn first_row_has_key(keys: &[ArrayRef], key: &[ArrayRef]) -> Result<bool> {
    // Compare them as two adjacent rows, so that equality is the same as within a batch.
    let two_rows =
        key.iter().zip(keys).map(|(value, column)| concat(&[value, &column.slice(0, 1)]));
    let two_rows = two_rows.collect::<Result<Vec<_>, _>>()?;
    Ok(runs_of_equal_keys(&two_rows, 2)?.len() == 1)
}
