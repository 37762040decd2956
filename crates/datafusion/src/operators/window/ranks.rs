//! The window functions that need to know how many rows their partition has, and little else.

use crate::operators::runs::{RunFinder, Runs};
use crate::streams::{ArrayStream, BatchStream};
use datafusion::arrow::array::{ArrayRef, Float64Array, UInt64Array};
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::PhysicalSortExpr;
use futures::{StreamExt, TryStreamExt, stream};
use std::{iter, ops::Range, sync::Arc};

/// The most results in one array.
const ARRAY_ROWS: usize = 8192;

/// `ntile(tiles)` of so many rows. If they do not divide evenly, the first tiles have one row more.
pub fn tiles(rows: u64, tiles: u64) -> ArrayStream {
    let (small_size, large_tiles) = (rows / tiles, rows % tiles);
    let rows_in_large_tiles = large_tiles * (small_size + 1);
    let tile_of = move |row: u64| match row.checked_sub(rows_in_large_tiles) {
        None => row / (small_size + 1) + 1,
        Some(later) => large_tiles + later / small_size + 1,
    };
    let arrays = (0..rows).step_by(ARRAY_ROWS).map(move |start| {
        let rows = start..rows.min(start + ARRAY_ROWS as u64);
        Ok(Arc::new(UInt64Array::from_iter_values(rows.map(tile_of))) as ArrayRef)
    });
    stream::iter(arrays).boxed()
}

/// A function whose result is the same for all *peers*, which are rows with equal `ORDER BY` keys. `result`
/// is given their positions in the partition.
pub fn for_each_peer_group(
    mut rows: BatchStream,
    order: Vec<PhysicalSortExpr>,
    result: impl Fn(Range<u64>) -> f64 + Send + Sync + 'static,
) -> ArrayStream {
    let results = async_try_stream(|mut output| async move {
        let mut finder = RunFinder::default();
        let (mut group_start, mut rows_read) = (0, 0);
        let mut has_ended = false;
        while !has_ended {
            let mut group_ends = Vec::new();
            match rows.try_next().await? {
                Some(batch) => {
                    let Runs { started, .. } =
                        finder.split(&batch, order.iter().map(|key| &key.expr))?;
                    group_ends.extend(started.iter().map(|run| rows_read + run.start as u64));
                    rows_read += batch.num_rows() as u64;
                }
                None => {
                    group_ends.push(rows_read);
                    has_ended = true;
                }
            }
            let mut values = Vec::new();
            for end in group_ends {
                let value = result(group_start..end);
                while group_start < end {
                    let count = (end - group_start).min((ARRAY_ROWS - values.len()) as u64);
                    values.extend(iter::repeat_n(value, count as usize));
                    group_start += count;
                    if values.len() == ARRAY_ROWS {
                        output.emit(to_array(std::mem::take(&mut values))).await;
                    }
                }
            }
            output.emit(to_array(values)).await;
        }
        Ok(())
    });
    results.boxed()
}

fn to_array(values: Vec<f64>) -> ArrayRef {
    Arc::new(Float64Array::from(values))
}
