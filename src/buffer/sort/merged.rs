//! Merges the output of several sorters, so that every stage of a sort can use several cores.
//!
//! ```text
//! sorter --(its own thread)--> blocks of records --.
//! sorter --(its own thread)--> blocks of records --+--(the caller's thread)--> batches
//! ```
//!
//! A thread shares nothing with the caller but a bounded channel. While it waits for room there its sorter
//! is idle, so any request can take that sorter's memory. It ends when its channel is closed.

use super::batch_builder::{BatchBuilder, MAX_BATCH_BYTES, MAX_BATCH_ROWS};
use super::batches::{BatchOutput, SortedBatches};
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::buffer::poison::Poisonable;
use crate::error::{Error, ErrorKind, Result};
use forebay_columns::{DictionaryOrders, any_field, is_ordered_dictionary};
use std::sync::mpsc::{Receiver, sync_channel};
use std::{fmt, panic, thread};

/// The blocks that a thread may have sent ahead. They are few because they are not charged.
const BLOCKS_AHEAD: usize = 2;

/// A copy of about a batch's worth of records. It has at least one.
#[derive(Default)]
struct RecordBlock {
    /// Keys and values in turn.
    bytes: Vec<u8>,
    /// Where each record's key starts, where its value does, and where that ends.
    bounds: Vec<[usize; 3]>,
}

impl RecordBlock {
    fn read(output: &mut BatchOutput) -> Result<Option<Self>> {
        let (mut bytes, mut bounds) = (Vec::with_capacity(MAX_BATCH_BYTES), Vec::new());
        output.read_records(|key, value| {
            let (start, end) = (bytes.len(), bytes.len() + key.len() + value.len());
            let has_room =
                bounds.is_empty() || (end <= MAX_BATCH_BYTES && bounds.len() < MAX_BATCH_ROWS);
            if has_room {
                bytes.extend_from_slice(key);
                bytes.extend_from_slice(value);
                bounds.push([start, start + key.len(), end]);
            }
            has_room
        })?;
        Ok((!bounds.is_empty()).then_some(Self { bytes, bounds }))
    }
}

/// One sorter's records, as its thread sends them.
struct Part {
    /// Its place among the sorters, which decides ties.
    index: usize,
    block: RecordBlock,
    /// The current record of the block.
    record: usize,
    /// It drops before the thread is waited for.
    blocks: Receiver<Result<RecordBlock>>,
    thread: JoinOnDrop,
}

/// Waits for a thread, so that its sorter has been freed by the time that this has dropped.
struct JoinOnDrop(Option<thread::JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        self.0.take().map(thread::JoinHandle::join);
    }
}

impl Part {
    /// It has no current record until it is [advanced](Self::advance).
    fn start(index: usize, mut sorted: SortedBatches) -> Result<Self> {
        let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
        let send_all = move || {
            while let Some(block) = sorted.next_with(|output, _| RecordBlock::read(output))
                && sender.send(block).is_ok()
            {}
        };
        let thread = thread::Builder::new().name("forebay-merge".into()).spawn(send_all);
        let thread = thread.map_err(|why| {
            Error::new(ErrorKind::Io, format!("could not start a thread to merge a sort: {why}"))
        })?;
        let thread = JoinOnDrop(Some(thread));
        Ok(Self { index, block: RecordBlock::default(), record: 0, blocks, thread })
    }

    /// Moves to the next record, and says whether there is one.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        self.record += 1;
        if self.record < self.block.bounds.len() {
            return Ok(true);
        }
        let Ok(block) = self.blocks.recv() else {
            // A panic closes the channel too, and must not be taken for the end of the rows.
            if let Some(Err(panic)) = self.thread.0.take().map(thread::JoinHandle::join) {
                panic::resume_unwind(panic);
            }
            return Ok(false);
        };
        (self.block, self.record) = (block?, 0);
        Ok(true)
    }

    /// What the current record is ordered by.
    #[inline]
    fn rank(&self) -> (&[u8], usize) {
        let [start, end, _] = self.block.bounds[self.record];
        (&self.block.bytes[start..end], self.index)
    }

    #[inline]
    fn value(&self) -> &[u8] {
        let [_, start, end] = self.block.bounds[self.record];
        &self.block.bytes[start..end]
    }
}

/// The rows of several [`Sorter`](super::Sorter)s in one order, in batches of up to 4,096 rows.
///
/// To sort on several cores, give each thread a sorter and a stretch of the input, and merge what they finish
/// with. Rows with equal keys come in the order of their sorters, so the whole sort is stable. If they have limits
/// on their rows, the least of those holds for the merge.
///
/// Each sorter is read on a thread of its own. About 1 MiB of its rows, or four rows if that is more, are on the
/// way and are not charged. Dropping this waits for the reads under way, and frees all the sorters.
///
/// # Errors
///
/// A step fails if one of a [`SortedBatches`] does. An error is the last item.
pub struct MergedBatches(Poisonable<Merge>);

struct Merge {
    schema: SchemaRef,
    /// Those that have no current record yet.
    unread: Vec<Part>,
    /// Those that have one, with the least record last.
    parts: Vec<Part>,
    /// How many more rows the sorters' limits allow.
    rows_left: usize,
    last_batch_rows: usize,
}

impl MergedBatches {
    /// Starts to merge `parts`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidInput`] if there is no part, if they differ in their schemas or their keys, or if
    ///   the schema is not one that it [`supports`](Self::supports).
    /// - [`ErrorKind::Io`] if a thread cannot be started.
    pub fn new(parts: Vec<SortedBatches>) -> Result<Self> {
        let invalid =
            |why| Error::new(ErrorKind::InvalidInput, format!("cannot merge sorts {why}"));
        let first = parts.first().ok_or_else(|| invalid("when there are none"))?;
        if parts
            .iter()
            .any(|it| it.schema.fields() != first.schema.fields() || it.keys != first.keys)
        {
            return Err(invalid("that differ in their columns or their keys"));
        }
        if !parts.iter().all(|part| Self::supports(&part.schema)) {
            return Err(invalid("of ordered dictionaries. Give all the rows to one sorter"));
        }
        let schema = first.schema.clone();
        let rows_left = parts.iter().map(|part| part.row_limit).fold(usize::MAX, usize::min);
        let unread = parts.into_iter().enumerate().map(|(index, part)| Part::start(index, part));
        let unread = unread.collect::<Result<_>>()?;
        let merge = Merge { schema, unread, parts: Vec::new(), rows_left, last_batch_rows: 0 };
        Ok(Self(Poisonable::new(merge)))
    }

    /// Whether sorts of this schema can be merged. They cannot if it has an ordered dictionary, since each sorter
    /// knows only a part of that order.
    pub fn supports(schema: &SchemaRef) -> bool {
        !schema.fields().iter().any(|field| any_field(field, is_ordered_dictionary))
    }
}

impl Merge {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let parts = &mut self.parts;
        for part in std::mem::take(&mut self.unread) {
            parts.push(part);
            advance_last(parts)?;
        }
        let mut batch = BatchBuilder::new(&self.schema, self.last_batch_rows);
        while batch.rows < self.rows_left
            && !batch.is_full()
            && parts.last().is_some_and(|least| batch.try_push(least.value()))
        {
            advance_last(parts)?;
        }
        self.last_batch_rows = batch.rows;
        self.rows_left -= batch.rows;
        if self.rows_left == 0 {
            parts.clear();
        }
        batch.finish(&DictionaryOrders::default())
    }
}

/// Advances the last of `parts`, and moves it to its place among the others, or drops it at its end.
#[inline]
fn advance_last(parts: &mut Vec<Part>) -> Result<()> {
    let (last, others) = parts.split_last_mut().expect("there is a part");
    if last.advance()? {
        let place = others.partition_point(|other| other.rank() > last.rank());
        parts[place..].rotate_right(1);
    } else {
        parts.pop();
    }
    Ok(())
}

impl Iterator for MergedBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.0.next(Merge::next_batch);
        if batch.is_err() {
            self.0.end();
        }
        batch.transpose()
    }
}

impl fmt::Debug for MergedBatches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MergedBatches").finish_non_exhaustive()
    }
}
