//! The batches that the caller of a new table's query gets, kept within the budget.

use super::mapped::BatchFile;
use super::own_rows::{BufferIdentity, buffers_of, own_columns, with_columns};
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
/// About what is left on the heap of an array whose buffers are in a file.
const ARRAY_HANDLE_BYTES: usize = 192;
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
        }
    }

    /// Adds `batch`, or an equal one.
    pub async fn with(mut self, batch: RecordBatch) -> Result<Self> {
        if self.keep_within_share(get_record_batch_memory_size(&batch)).await {
            self.batches.push(batch);
            return Ok(self);
        }
        let account = self.account.clone();
        let added = account.offload(move || self.add_overflow(&batch).map(|()| self)).await;
        added.map_err(|error| error.context(NO_ROOM))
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

    /// It blocks on the disk.
    fn add_overflow(&mut self, batch: &RecordBatch) -> Result<()> {
        let (copy, charge) = loop {
            self.overflow = match &mut self.overflow {
                Overflow::Undecided(store) => match store.scratch_file().map_err(failure)? {
                    Some(file) => Overflow::File(BatchFile::new(file)),
                    None => Overflow::Heap(HashSet::new()),
                },
                Overflow::File(file) => match file.add(batch) {
                    Err(error) if is_exhaustion(&error) => Overflow::Heap(HashSet::new()),
                    copy => {
                        let handles = batch.num_columns() * ARRAY_HANDLE_BYTES;
                        break (copy?, reserve_what_is_spare(&self.account, handles));
                    }
                },
                Overflow::Heap(charged) => {
                    let columns = own_columns(batch)?;
                    let mut buffers = buffers_of(&columns);
                    buffers.retain(|identity, _| charged.insert(*identity));
                    let bytes = buffers.values().map(|buffer| buffer.len()).sum();
                    let charge = self.account.reserve(bytes).map_err(failure)?;
                    break (with_columns(batch, columns)?, charge);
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
