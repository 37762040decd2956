//! The window functions that need to know how many rows their partition has, and little else.

use super::frames::{PeerGroup, PeerGroups};
use super::results::{ARRAY_ROWS, ResultWriter};
use crate::streams::ArrayStream;
use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::execution::async_try_stream;
use futures::{StreamExt, TryStreamExt, stream};
use std::{ops::Range, sync::Arc};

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

/// A function whose result is the same for all peers. `result` is given their positions in the partition.
pub fn for_each_peer_group(
    mut groups: PeerGroups,
    result: impl Fn(&Range<u64>) -> f64 + Send + Sync + 'static,
) -> ArrayStream {
    let results = async_try_stream(|output| async move {
        let mut results = ResultWriter::new(output);
        while let Some(PeerGroup { rows, .. }) = groups.try_next().await? {
            results.push(result(&rows).into(), rows.end - rows.start).await?;
        }
        results.flush().await
    });
    results.boxed()
}
