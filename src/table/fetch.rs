//! Fetching rows by position.
//!
//! The distinct rows are read in the table's order, a segment at a time, and then rearranged.

use super::pick;
use super::reading::{Reader, Request};
use crate::account::Account;
use crate::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use crate::arrow::select::take::take;
use crate::cache::{ChunkSelector, Dataset, Partition, Segment, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::blocking;
use forebay_columns::Staging;
use std::fmt::Display;

struct Wanted {
    request: Request,
    /// The index of a partition and a row within it. Strictly ascending.
    rows: Vec<(usize, u64)>,
}

impl ChunkSelector for Wanted {
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>> {
        self.request.chunks(segment)
    }

    fn first_row(&self, partition: usize, from: u64) -> Option<u64> {
        let next = self.rows.get(self.rows.partition_point(|&row| row < (partition, from)))?;
        (next.0 == partition).then_some(next.1)
    }
}

/// The rows at `positions`, counted through `partitions`, which are in ascending order.
pub(super) fn fetch(
    table: &Dataset,
    partitions: Vec<Partition>,
    request: Request,
    payer: &Account,
    positions: &[u64],
) -> Result<RecordBatch> {
    let _lists = payer.charge(positions.len() * size_of::<(u64, (usize, u64), u64)>())?;
    let mut distinct = positions.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let rows = match &partitions[..] {
        [only] => locate(only, &partitions, &distinct),
        _ => locate(table, &partitions, &distinct),
    }?;
    let cursor = SegmentCursor::new(table.account(), partitions, Wanted { request, rows }, payer)?;
    let (request, mut columns) = gather(cursor, Reader::new(table, payer))?;
    if positions != distinct {
        let place = |position| distinct.partition_point(|other| other < position) as u64;
        let order = UInt64Array::from_iter_values(positions.iter().map(place));
        columns = columns.iter().map(|column| rearrange(column, &order)).collect::<Result<_>>()?;
    }
    request.batch(columns, positions.len())
}

fn rearrange(column: &ArrayRef, order: &UInt64Array) -> Result<ArrayRef> {
    if pick::is_needed(column.data_type()) {
        return pick::ranges(
            column,
            order.values().iter().map(|&row| row as usize..row as usize + 1),
        );
    }
    take(column, order, None).map_err(|cause| {
        Error::new(ErrorKind::TooLarge, format!("the rows do not fit in one batch: {cause}"))
    })
}

/// The partition and row of each position. They ascend.
pub(super) fn locate(
    owner: &dyn Display,
    partitions: &[Partition],
    mut positions: &[u64],
) -> Result<Vec<(usize, u64)>> {
    let (mut rows, mut start) = (Vec::with_capacity(positions.len()), 0);
    for partition in partitions {
        let end = start + partition.rows();
        let (within, later) = positions.split_at(positions.partition_point(|&it| it < end));
        rows.extend(within.iter().map(|position| (partition.index(), position - start)));
        (positions, start) = (later, end);
    }
    match positions.first() {
        None => Ok(rows),
        Some(row) => Err(Error::new(
            ErrorKind::NotFound,
            format!("{owner} has no row {row}: it has {start}"),
        )),
    }
}

/// The wanted rows, in the table's order. Staging merges the segments' dictionaries, and keeps
/// nothing of their chunks.
fn gather(
    mut cursor: SegmentCursor<Wanted>,
    mut reader: Reader,
) -> Result<(Request, Vec<ArrayRef>)> {
    let mut staging = Staging::new(cursor.selector.request.schema.fields());
    let mut done = 0;
    while let Some(pinned) = blocking(|wait| cursor.next(wait)).transpose()? {
        // The cursor starts each segment at its first wanted row.
        let (Wanted { request, rows }, span) = (&mut cursor.selector, pinned.rows.clone());
        let (partition, first) = rows[done];
        let count =
            rows[done..].partition_point(|&row| row < (partition, first + span.len() as u64));
        let (entry, start) = (pinned.entry.clone(), pinned.start);
        reader.open(request, pinned)?;
        reader.choose(
            entry.row_offsets(rows[done..done + count].iter().map(|it| (it.1 - start) as usize)),
        );
        staging.push(reader.read(request, count)?.columns(), 0..count)?;
        done += count;
    }
    Ok((cursor.selector.request, staging.take()?.collect::<Result<_, _>>()?))
}
