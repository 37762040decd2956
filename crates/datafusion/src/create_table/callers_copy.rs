//! The batches that the caller of a new table's query gets, kept within the budget.
//!
//! A small result is kept as it comes. A larger one is let go, and is copied from the table to a file once that is whole.

use super::mapped::BatchFile;
use super::own_rows::{BufferIdentity, buffers_of, with_own_rows};
use super::pieces::{Part, Pieces};
use super::wide_structs::FlatColumns;
use crate::error::failure;
use crate::list_items::with_own_items;
use crate::pool::{charge_what_is_spare, reserve_what_is_spare};
use crate::strands::leaf_columns;
use crate::table::cast_to_schema;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::{DataFusionError, Result};
use forebay::{Account, KIB, MIB, Reservation, Store, TablePartition, without_blocking};
use futures::TryStreamExt;
use std::{collections::HashSet, pin::pin, sync::Arc};

/// So much of a result stays on the heap uncharged, as a batch in flight would.
const UNCHARGED_BYTES: usize = 256 * KIB;
/// While there is a file for it, a result takes at most the limit divided by this of the heap.
const HEAP_DIVISOR: usize = 8;
/// The most that one column of a batch in the file takes. Longer batches would save next to no heap.
const MAX_PIECE_BYTES: usize = 16 * MIB;
/// About what an array takes on the heap beside its buffers.
const ARRAY_HANDLE_BYTES: usize = 192;
const NO_ROOM: &str = "CREATE TABLE could not keep the copy of its rows that `sql` collects, and that `sql_in_store` does without";

/// One partition's batches.
#[derive(Default)]
pub struct CallersCopy {
    pub batches: Vec<RecordBatch>,
    /// For the heap that they take.
    pub charges: Vec<Reservation>,
}

/// Makes a [`CallersCopy`] of the rows that are being written to one partition of a table.
pub struct CopyMaker {
    store: Store,
    account: Account,
    flat: FlatColumns,
    /// `None` once a batch has been beyond the share of the heap, or has found no memory spare.
    on_heap: Option<CallersCopy>,
    /// What is left of the partition's share of [`UNCHARGED_BYTES`].
    uncharged_bytes: usize,
    /// What is left of its share of the heap.
    heap_bytes: usize,
    pieces: Pieces,
}

impl CopyMaker {
    /// For one of so many `partitions`.
    pub fn new(store: &Store, account: &Account, schema: SchemaRef, partitions: usize) -> Self {
        let heap_bytes = account.limit() / HEAP_DIVISOR / partitions;
        let flat = FlatColumns::new(schema);
        Self {
            store: store.clone(),
            account: account.clone(),
            on_heap: Some(CallersCopy::default()),
            uncharged_bytes: UNCHARGED_BYTES / partitions,
            heap_bytes,
            pieces: Pieces::new(flat.paths.len(), (heap_bytes / 2).min(MAX_PIECE_BYTES)),
            flat,
        }
    }

    pub async fn add(&mut self, batch: RecordBatch) -> Result<()> {
        self.pieces.count(&self.flat.flatten(&batch), batch.num_rows());
        let Some(copy) = &mut self.on_heap else { return Ok(()) };
        let bytes = get_record_batch_memory_size(&batch);
        if bytes <= self.uncharged_bytes {
            self.uncharged_bytes -= bytes;
        } else {
            let charge = charge_what_is_spare(&self.account, bytes.min(self.heap_bytes)).await;
            if charge.bytes() < bytes {
                let freed = copy.charges.iter().map(Reservation::bytes).sum();
                self.on_heap = None;
                without_blocking(|| self.account.note_freed_heap(freed));
                return Ok(());
            }
            self.heap_bytes -= bytes;
            copy.charges.push(charge);
        }
        copy.batches.push(with_own_items(batch)?);
        Ok(())
    }

    /// `written` has all the rows that were added.
    pub async fn finish(self, written: TablePartition) -> Result<CallersCopy> {
        let Self { store, account, flat, on_heap, pieces, .. } = self;
        if let Some(copy) = on_heap {
            return Ok(copy);
        }
        let _working_memory = charge_what_is_spare(&account, pieces.working_bytes()).await;
        let mut parts = pin!(pieces.read(written, &flat.flat_schema, flat.paths.clone()));
        let mut overflow = Overflow { account: account.clone(), place: Place::Undecided(store) };
        let (mut columns_of, mut charges) = (Vec::<Vec<ArrayRef>>::new(), Vec::new());
        while let Some(Part { piece, columns, rows }) = parts.try_next().await? {
            let fields = Arc::new(Schema::new(&flat.flat_schema.fields()[columns]));
            // Writing to the file blocks on the disk.
            let keep = move || {
                let heap_bytes = get_record_batch_memory_size(&rows);
                let kept = overflow.keep(in_form_to_keep(rows, &fields)?)?;
                overflow.account.note_freed_heap(heap_bytes);
                Result::<_>::Ok((overflow, kept))
            };
            let (kept, charge);
            (overflow, (kept, charge)) =
                account.offload(keep).await.map_err(|error| error.context(NO_ROOM))?;
            columns_of.resize(columns_of.len().max(piece + 1), Vec::new());
            columns_of[piece].extend(kept.into_parts().1);
            charges.push(charge);
        }
        Ok(CallersCopy { batches: flat.assemble(columns_of)?, charges })
    }
}

/// The table's types may differ from the query's, and its batches may be slices.
fn in_form_to_keep(rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    with_own_items(with_own_rows(&cast_to_schema(schema, rows.columns(), rows.num_rows())?)?)
}

/// Where a result goes that is too large for its share of the heap.
struct Overflow {
    account: Account,
    place: Place,
}

enum Place {
    /// Nothing has been kept yet, so the store has not been asked for a file.
    Undecided(Store),
    File(BatchFile),
    /// The disk is full, or the store has no place for a file. These buffers have been charged.
    Heap(HashSet<BufferIdentity>),
}

impl Overflow {
    /// Returns an equal batch, and the charge for what that takes of the heap.
    fn keep(&mut self, batch: RecordBatch) -> Result<(RecordBatch, Reservation)> {
        loop {
            self.place = match &mut self.place {
                Place::Undecided(store) => match store.scratch_file().map_err(failure)? {
                    Some(file) => Place::File(BatchFile::new(file)),
                    None => Place::Heap(HashSet::new()),
                },
                Place::File(file) => match file.add(&batch) {
                    Err(error) if is_exhaustion(&error) => Place::Heap(HashSet::new()),
                    copy => {
                        let handles =
                            leaf_columns(batch.schema_ref().fields()) * ARRAY_HANDLE_BYTES;
                        drop(batch);
                        file.forget_unshared_buffers();
                        return Ok((copy?, reserve_what_is_spare(&self.account, handles)));
                    }
                },
                Place::Heap(charged) => {
                    let mut buffers = buffers_of(&batch);
                    buffers.retain(|identity, _| charged.insert(*identity));
                    let bytes = buffers.values().map(|buffer| buffer.len()).sum();
                    return Ok((batch, self.account.reserve(bytes).map_err(failure)?));
                }
            };
        }
    }
}

fn is_exhaustion(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}
