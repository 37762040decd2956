//! Fetching rows by position.
//!
//! 1. Sort the positions and drop repeats, and find the partition of each.
//! 2. Read those rows in the table's order. The cursor jumps from one wanted row to the next, so it
//!    loads only the segments that have one, and reads all the wanted rows of each together.
//! 3. If the caller asked in another order or with repeats, rearrange the result.
//!
//! Each segment is one [step](crate::pool::Stepper), so a fetch takes turns with scans and writers. It
//! blocks the calling thread while chunks load.

use super::kernel_fallback;
use super::request::ScanRequest;
use super::segment_reader::SegmentReader;
use crate::account::{Account, Charge};
use crate::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use crate::arrow::select::take::take;
use crate::cache::{
    ChunkSelector, Dataset, MissingTree, Partition, PartitionList, Reached, Segment, SegmentCursor,
    step_or_rebuild,
};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Attempt, Loss, Pausable, Reporting, Terms};
use forebay_columns::Staging;
use std::fmt::Display;

/// One row of a table. Addresses sort in the table's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RowAddress {
    /// The index of the row's partition.
    partition: usize,
    /// The row's position in that partition.
    position: u64,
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
    partitions: PartitionList,
    request: ScanRequest,
    payer: &Account,
    positions: &[u64],
) -> Result<RecordBatch> {
    let distinct = sorted_and_distinct(positions);
    let visited = partitions_with_rows(table, partitions, &distinct, payer.terms())?;
    let starts = Vec::from_iter(visited.iter().map(|(it, start)| (it.index(), *start)));
    let wanted = addresses(&starts, &distinct);
    let visited = Vec::from_iter(visited.into_iter().map(|(partition, _)| partition));
    let staging = Staging::new(request.output_schema.fields());
    let selector = FetchSelector { request, wanted };
    let quiet = payer.reporting(Reporting::Never);
    let state = FetchState {
        cursor: SegmentCursor::new(table.account(), visited, selector, payer)?.for_steps(),
        reader: SegmentReader::new(table, &quiet),
        distinct,
        lists_charge: payer.empty_charge(),
        staging,
        rows_read: 0,
    };
    let mut stepper = payer.stepper(state, table.account());

    let mut step = |state: &mut FetchState, attempt| {
        // Each position has an element in the sorted copy, in the addresses, and in the final order.
        let lists_bytes = positions.len() * size_of::<(u64, RowAddress, u64)>();
        quiet.grow_charge(&mut state.lists_charge, lists_bytes)?;
        if state.distinct.is_empty() {
            state.distinct = sorted_and_distinct(positions);
            state.cursor.selector.wanted = addresses(&starts, &state.distinct);
        }
        if state.rows_read < state.distinct.len()
            && let Some(missing) = state.read_segment(attempt)?
        {
            return Ok(Reached::MissingTree(missing));
        }
        let is_done = state.rows_read == state.distinct.len();
        is_done.then(|| state.finish(positions)).transpose().map(Reached::Item)
    };
    loop {
        let batch = step_or_rebuild(&mut stepper, |state| &mut state.cursor, &mut step)?;
        if let Some(batch) = batch.expect("a fetch ends with its last row") {
            return Ok(batch);
        }
    }
}

/// A copy of `positions` in ascending order and without repeats, as [`partitions_with_rows`] needs
/// them.
pub(super) fn sorted_and_distinct(positions: &[u64]) -> Vec<u64> {
    let mut distinct = positions.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    distinct
}

/// Those of `partitions` that have any of `positions`, each with the position of its first row. The
/// positions must ascend. Fails with `NotFound` for one past the end.
pub(super) fn partitions_with_rows(
    table: &Dataset,
    partitions: PartitionList,
    positions: &[u64],
    terms: Terms,
) -> Result<Vec<(Partition, u64)>> {
    let rows = partitions.rows();
    if let Some(position) = positions.get(positions.partition_point(|&it| it < rows)) {
        let owner = partitions.only().map_or(table as &dyn Display, |only| only);
        let message = format!("{owner} has no row {position}: it has {rows}");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    partitions.with_rows(positions, terms)
}

/// The address of each of `positions`, given the index and the first position of each partition that
/// has any. Both must ascend.
fn addresses(mut starts: &[(usize, u64)], positions: &[u64]) -> Vec<RowAddress> {
    let address = |&position: &u64| {
        while starts.get(1).is_some_and(|&(_, next_start)| next_start <= position) {
            starts = &starts[1..];
        }
        let (partition, start) = starts[0];
        RowAddress { partition, position: position - start }
    };
    positions.iter().map(address).collect()
}

/// A fetch between its steps.
struct FetchState {
    cursor: SegmentCursor<FetchSelector>,
    reader: SegmentReader,
    /// The caller's positions, ascending and without repeats. It and the selector's addresses are
    /// emptied when their memory is taken back, and the next step lists them again.
    distinct: Vec<u64>,
    /// Pays for those lists.
    lists_charge: Charge,
    /// The rows so far, which become the caller's batch. Staging copies them, and merges the
    /// dictionaries of different segments. It keeps a large ordered dictionary as it is, so in a plain
    /// table that one's chunk stays pinned.
    staging: Staging,
    rows_read: usize,
}

impl FetchState {
    /// Reads the wanted rows of the next segment, unless its partition must be rebuilt first.
    fn read_segment(&mut self, attempt: Attempt) -> Result<Option<MissingTree>> {
        if attempt != Attempt::InCompany {
            self.reader.close();
        }
        let (pinned, bookmark) = match self.cursor.step_blocking(attempt)? {
            Reached::Item(segment) => segment,
            Reached::MissingTree(missing) => return Ok(Some(missing)),
            Reached::End => unreachable!("every wanted row has been located"),
        };
        let FetchSelector { request, wanted } = &mut self.cursor.selector;
        // The cursor starts each segment at the first wanted row that has not been read, so that
        // row's address also tells where the segment ends.
        let unread = &wanted[self.rows_read..];
        let segment_end =
            RowAddress { position: unread[0].position + pinned.rows.len() as u64, ..unread[0] };
        let in_segment = &unread[..unread.partition_point(|&row| row < segment_end)];
        let count = in_segment.len();

        if let Err(error) = self.reader.open(request, pinned) {
            self.reader.close();
            self.cursor.hand_back(bookmark, 0);
            return Err(error);
        }
        let (entry, segment_start) = bookmark.entry();
        let ranks = in_segment.iter().map(|row| (row.position - segment_start) as usize);
        self.reader.select(entry.row_offsets(ranks));
        self.staging.push(self.reader.read(request, count)?.columns(), 0..count)?;
        self.rows_read += count;
        Ok(None)
    }

    /// Puts the rows, all of which have been read, in the order of `positions`.
    fn finish(&mut self, positions: &[u64]) -> Result<RecordBatch> {
        let mut columns: Vec<_> = self.staging.take().collect::<Result<_, _>>()?;
        if positions != self.distinct {
            let index_in_result =
                |position| self.distinct.partition_point(|it| it < position) as u64;
            let order = UInt64Array::from_iter_values(positions.iter().map(index_in_result));
            columns = columns.iter().map(|it| rearrange(it, &order)).collect::<Result<_>>()?;
        }
        // With nothing held, the last pause costs no visit to the store.
        self.cursor.close();
        self.give_back(Loss::Time);
        self.cursor.selector.request.make_batch(columns, positions.len())
    }
}

impl Pausable for FetchState {
    fn held_bytes(&self, loss: Loss) -> usize {
        let own_bytes = self.reader.charged_bytes() + self.lists_charge.bytes();
        self.cursor.held_bytes(loss) + if loss == Loss::Time { own_bytes } else { 0 }
    }

    fn give_back(&mut self, loss: Loss) {
        self.cursor.give_back(loss);
        self.reader.close();
        self.distinct = Vec::new();
        self.cursor.selector.wanted = Vec::new();
        self.lists_charge.shrink_to(0);
    }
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
