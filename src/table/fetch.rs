//! Fetching rows by position.
//!
//! 1. Sort the positions and drop repeats, and find the partition of each.
//! 2. Read those rows in the table's order. The cursor jumps from one wanted row to the next, so it
//!    loads only the segments that have one, and reads all the wanted rows of each together.
//! 3. If the caller asked in another order or with repeats, rearrange the result.
//!
//! A fetch takes no lock of its own, and blocks the calling thread while chunks load.

use super::kernel_fallback;
use super::request::ScanRequest;
use super::segment_reader::SegmentReader;
use crate::account::Account;
use crate::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use crate::arrow::select::take::take;
use crate::cache::{ChunkSelector, Dataset, Partition, Segment, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::blocking;
use forebay_columns::Staging;
use std::fmt::Display;

/// One row of a table. Addresses sort in the table's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowAddress {
    /// The index of the row's partition.
    pub partition: usize,
    /// The row's position in that partition.
    pub position: u64,
}

/// Steers a cursor to the segments that have the wanted rows.
struct FetchSelector {
    request: ScanRequest,
    /// Strictly ascending.
    wanted: Vec<RowAddress>,
}

impl ChunkSelector for FetchSelector {
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>> {
        self.request.chunks(segment)
    }

    fn first_row(&self, partition: usize, from: u64) -> Option<u64> {
        let from = RowAddress { partition, position: from };
        let next = self.wanted.get(self.wanted.partition_point(|&row| row < from))?;
        (next.partition == partition).then_some(next.position)
    }
}

/// The rows at `positions`, as one batch in that order. Positions count through `partitions`, which
/// must ascend by index.
pub(super) fn fetch(
    table: &Dataset,
    partitions: Vec<Partition>,
    request: ScanRequest,
    payer: &Account,
    positions: &[u64],
) -> Result<RecordBatch> {
    // Each position has an element in the sorted copy, in the addresses, and in the final order.
    let _lists = payer.charge(positions.len() * size_of::<(u64, RowAddress, u64)>())?;
    let distinct = sorted_and_distinct(positions);
    let owner: &dyn Display = match &partitions[..] {
        [only] => only,
        _ => table,
    };
    let wanted = locate(owner, &partitions, &distinct)?;
    let selector = FetchSelector { request, wanted };
    let cursor = SegmentCursor::new(table.account(), partitions, selector, payer)?;
    let (request, mut columns) = read_wanted_rows(cursor, SegmentReader::new(table, payer))?;
    if positions != distinct {
        let index_in_result = |position| distinct.partition_point(|other| other < position) as u64;
        let order = UInt64Array::from_iter_values(positions.iter().map(index_in_result));
        columns = columns.iter().map(|column| rearrange(column, &order)).collect::<Result<_>>()?;
    }
    request.make_batch(columns, positions.len())
}

/// A copy of `positions` in ascending order and without repeats, as [`locate`] needs them.
pub(super) fn sorted_and_distinct(positions: &[u64]) -> Vec<u64> {
    let mut distinct = positions.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    distinct
}

/// The address of each of `positions`, which must ascend, and which count through `partitions`.
///
/// Fails with `NotFound` for a position past the end. `owner` is what the error says has no such
/// row.
pub(super) fn locate(
    owner: &dyn Display,
    partitions: &[Partition],
    mut positions: &[u64],
) -> Result<Vec<RowAddress>> {
    let mut addresses = Vec::with_capacity(positions.len());
    let mut rows_before = 0;
    for partition in partitions {
        let end = rows_before + partition.rows();
        let (within, later) = positions.split_at(positions.partition_point(|&it| it < end));
        addresses.extend(within.iter().map(|position| RowAddress {
            partition: partition.index(),
            position: position - rows_before,
        }));
        positions = later;
        rows_before = end;
    }
    match positions.first() {
        None => Ok(addresses),
        Some(position) => Err(Error::new(
            ErrorKind::NotFound,
            format!("{owner} has no row {position}: it has {rows_before}"),
        )),
    }
}

/// Reads the wanted rows, in the table's order, into one array for each output column. It hands the
/// request back with them.
fn read_wanted_rows(
    mut cursor: SegmentCursor<FetchSelector>,
    mut reader: SegmentReader,
) -> Result<(ScanRequest, Vec<ArrayRef>)> {
    // Staging copies the rows, so the result pins no chunk. It also merges the dictionaries of
    // different segments.
    let mut staging = Staging::new(cursor.selector.request.output_schema.fields());
    let mut rows_read = 0;
    while let Some(pinned) = blocking(|wait| cursor.next(wait)).transpose()? {
        let FetchSelector { request, wanted } = &mut cursor.selector;
        // The cursor starts each segment at the first wanted row that has not been read, so that
        // row's address also tells where the segment ends.
        let unread = &wanted[rows_read..];
        let segment_end =
            RowAddress { position: unread[0].position + pinned.rows.len() as u64, ..unread[0] };
        let in_segment = &unread[..unread.partition_point(|&row| row < segment_end)];
        let count = in_segment.len();

        let entry = pinned.entry.clone();
        let segment_start = pinned.start;
        reader.open(request, pinned)?;
        let ranks = in_segment.iter().map(|row| (row.position - segment_start) as usize);
        reader.select(entry.row_offsets(ranks));
        staging.push(reader.read(request, count)?.columns(), 0..count)?;
        rows_read += count;
    }
    Ok((cursor.selector.request, staging.take().collect::<Result<_, _>>()?))
}

/// The rows of `column` at the indexes in `order`.
fn rearrange(column: &ArrayRef, order: &UInt64Array) -> Result<ArrayRef> {
    if kernel_fallback::is_needed(column.data_type()) {
        let single_rows = order.values().iter().map(|&row| row as usize..row as usize + 1);
        return kernel_fallback::concat_ranges(column, single_rows);
    }
    // The indexes are in bounds, so what can fail is that repeated rows overflow the offsets.
    take(column, order, None).map_err(|cause| {
        Error::new(ErrorKind::TooLarge, format!("the rows do not fit in one batch: {cause}"))
    })
}
