//! The batches that the caller of a new table's query gets, kept within the budget.
//!
//! A batch in the file still has a handle on the heap for each array. With thousands of columns and so few rows, those
//! come to an eighth of the data. So batches are gathered into one until they take as much as the handles so far. The number
//! of handles then grows only with the square root of a partition's size.

use super::gathered::{ARRAY_HANDLE_BYTES, Gathered};
use super::mapped::BatchFile;
use super::own_rows::{BufferIdentity, buffers_of, with_own_rows};
use crate::error::failure;
use crate::pool::{charge_what_is_spare, reserve_what_is_spare};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::{DataFusionError, Result};
use forebay::{Account, KIB, Reservation, Store};
use std::collections::HashSet;

/// So much of a result stays on the heap uncharged, as a batch in flight would.
const UNCHARGED_BYTES: usize = 256 * KIB;
/// While there is a file for it, a result takes at most the limit divided by this of the heap.
const HEAP_DIVISOR: usize = 8;
const NO_ROOM: &str = "CREATE TABLE could not keep the copy of its rows that `sql` collects, and that `sql_in_store` does without";

/// One partition's batches.
pub struct CallersCopy {
    pub batches: Vec<RecordBatch>,
    /// For the heap that they take.
    pub charges: Vec<Reservation>,
    account: Account,
    /// What is left of the partition's share of [`UNCHARGED_BYTES`].
    uncharged_bytes: usize,
    /// What is left of its share of the heap.
    heap_bytes: usize,
    overflow: Overflow,
    /// What the batches in the file have left on the heap.
    handle_bytes: usize,
    /// The latest batches, which are on their way to the overflow.
    waiting: Option<(Gathered, Vec<Reservation>)>,
}

/// Where batches go that are beyond the share of the heap, or for which no memory is spare.
enum Overflow {
    Undecided(Store),
    File(BatchFile),
    /// The disk is full, or the store has no place for a file. These buffers have been charged.
    Heap(HashSet<BufferIdentity>),
}

impl CallersCopy {
    /// For one of so many `partitions`.
    pub fn new(store: &Store, account: &Account, partitions: usize) -> Self {
        Self {
            batches: Vec::new(),
            charges: Vec::new(),
            account: account.clone(),
            uncharged_bytes: UNCHARGED_BYTES / partitions,
            heap_bytes: account.limit() / HEAP_DIVISOR / partitions,
            overflow: Overflow::Undecided(store.clone()),
            handle_bytes: 0,
            waiting: None,
        }
    }

    /// Adds `batch`, or an equal one.
    pub async fn with(mut self, batch: RecordBatch) -> Result<Self> {
        let is_next = self.waiting.is_none();
        if is_next && self.keep_within_share(get_record_batch_memory_size(&batch)).await {
            self.batches.push(batch);
            return Ok(self);
        }
        self.offload(move |copy| copy.gather(&batch)).await
    }

    /// After this, `batches` has all the rows.
    pub async fn finish(self) -> Result<Self> {
        match self.waiting {
            Some(_) => self.offload(Self::add_waiting).await,
            None => Ok(self),
        }
    }

    /// Does `work`, which blocks on the disk, on another thread.
    async fn offload(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let account = self.account.clone();
        let done = account.offload(move || work(&mut self).map(|()| self)).await;
        done.map_err(|error| error.context(NO_ROOM))
    }

    async fn keep_within_share(&mut self, bytes: usize) -> bool {
        if bytes <= self.uncharged_bytes {
            self.uncharged_bytes -= bytes;
            return true;
        }
        if bytes > self.heap_bytes {
            return false;
        }
        let charge = charge_what_is_spare(&self.account, bytes).await;
        let is_whole = charge.bytes() == bytes;
        if is_whole {
            self.heap_bytes -= bytes;
            self.charges.push(charge);
        }
        is_whole
    }

    fn gather(&mut self, batch: &RecordBatch) -> Result<()> {
        let next = Gathered::of(with_own_rows(batch)?);
        if self.waiting.as_ref().is_some_and(|(waiting, _)| !waiting.can_take(&next)) {
            self.add_waiting()?;
        }
        let next_bytes = next.bytes();
        let (waiting, charges) = match &mut self.waiting {
            Some(waiting) => {
                waiting.0.take(next);
                waiting
            }
            None => self.waiting.insert((next, Vec::new())),
        };
        if waiting.bytes() >= self.handle_bytes {
            return self.add_waiting();
        }
        charges.push(reserve_what_is_spare(&self.account, next_bytes));
        Ok(())
    }

    fn add_waiting(&mut self) -> Result<()> {
        let Some((waiting, charges)) = self.waiting.take() else { return Ok(()) };
        self.add_overflow(waiting.into_batch()?, charges)?;
        if let Overflow::File(file) = &mut self.overflow {
            file.forget_unshared_buffers();
        }
        Ok(())
    }

    /// The `charges` are for `batch` on the heap, and may not cover it.
    fn add_overflow(&mut self, batch: RecordBatch, charges: Vec<Reservation>) -> Result<()> {
        let (copy, charge) = loop {
            self.overflow = match &mut self.overflow {
                Overflow::Undecided(store) => match store.scratch_file().map_err(failure)? {
                    Some(file) => Overflow::File(BatchFile::new(file)),
                    None => Overflow::Heap(HashSet::new()),
                },
                Overflow::File(file) => match file.add(&batch) {
                    Err(error) if is_exhaustion(&error) => Overflow::Heap(HashSet::new()),
                    copy => {
                        let handles = batch.num_columns() * ARRAY_HANDLE_BYTES;
                        self.handle_bytes += handles;
                        break (copy?, reserve_what_is_spare(&self.account, handles));
                    }
                },
                Overflow::Heap(charged) => {
                    drop(charges);
                    let mut buffers = buffers_of(&batch);
                    buffers.retain(|identity, _| charged.insert(*identity));
                    let bytes = buffers.values().map(|buffer| buffer.len()).sum();
                    let charge = self.account.reserve(bytes).map_err(failure)?;
                    break (batch, charge);
                }
            };
        };
        self.batches.push(copy);
        self.charges.push(charge);
        Ok(())
    }
}

fn is_exhaustion(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}
