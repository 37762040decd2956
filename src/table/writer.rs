//! Turning batches into segments.

use super::format::{ALIGN, Place, SEGMENT_ROWS, SHARED_CHUNK, SMALL_PIECE, TableFormat, Tally};
use super::handle::TablePartition;
use super::notes::NotesWriter;
use crate::account::Account;
use crate::arrow::array::{Array, ArrayRef, RecordBatch};
use crate::arrow::schema::SchemaRef;
use crate::budget::Charge;
use crate::cache::Draft;
use crate::column::{Encoder, Layout, Piece, Staging};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, ChunkBuilder};
use std::sync::Arc;

/// The most bytes of Arrow data in a segment. A plain scan pins that much at a time.
fn most_bytes(layout: Layout) -> usize {
    if layout == Layout::Plain { 8 << 20 } else { 16 << 20 }
}

/// Writes one partition of a [`Table`](crate::Table), which appears when it is
/// [finished](Self::finish). Dropping it frees what was written.
pub struct TableWriter {
    draft: Draft,
    /// `None` until the first rows, and again after a failure.
    open: Option<Open>,
}

/// The segment being gathered, and what the writer keeps from one segment to the next.
struct Open {
    staging: Staging,
    encoders: Vec<Encoder>,
    tallies: Vec<Tally>,
    /// The heap of the encoders and tallies.
    kept: usize,
    /// Covers that, the staged rows, and scratch while encoding.
    charge: Charge,
}

impl TableWriter {
    pub(super) fn new(draft: Draft) -> Self {
        Self { draft, open: None }
    }

    /// Appends a batch of any size. Encodes whenever a segment is full, and may then spill and
    /// block on that.
    ///
    /// A batch whose columns differ from the table's in number, name or type is refused, and the
    /// writer is as it was. Any other failure (no room in memory or on disk, a row too large for
    /// the budget, a freed table) abandons the partition, and every later call repeats the error.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.check_schema(batch)?;
        self.draft.attempt(|draft| {
            let mut open = self.open.take().map_or_else(|| Open::new(draft), Ok)?;
            open.write(draft, batch)?;
            self.open = Some(open);
            Ok(())
        })
    }

    /// Makes the partition appear, whole, in place of any that had its index.
    /// Fails as [`write`](Self::write) does.
    pub fn finish(mut self) -> Result<TablePartition> {
        self.draft.check()?;
        let mut open = self.open.map_or_else(|| Open::new(&self.draft), Ok)?;
        open.flush(&mut self.draft)?;
        self.draft.publish(bytemuck::cast_slice(&open.tallies)).map(TablePartition)
    }

    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        &TableFormat::of(self.draft.dataset()).schema
    }

    /// Gives the partition up, for this reason unless it had failed already.
    pub(super) fn abandon(&mut self, error: Error) -> Result<()> {
        self.open = None;
        self.draft.attempt(|_| Err(error))
    }

    fn check_schema(&self, batch: &RecordBatch) -> Result<()> {
        let dataset = self.draft.dataset();
        let schema = self.schema();
        if Arc::ptr_eq(schema, batch.schema_ref()) {
            return Ok(());
        }
        let refuse = |why| {
            Err(Error::new(
                ErrorKind::TypeMismatch,
                format!("the batch does not match the schema of {dataset}: {why}"),
            ))
        };
        if batch.num_columns() != schema.fields().len() {
            return refuse(format!(
                "it has {} columns, not {}",
                batch.num_columns(),
                schema.fields().len()
            ));
        }
        let given = batch.schema_ref().fields().iter().zip(batch.columns());
        for (position, (field, (theirs, array))) in schema.fields().iter().zip(given).enumerate() {
            let name = field.name();
            if theirs.name() != name {
                return refuse(format!(
                    "column {position} is named {:?}, not {name:?}",
                    theirs.name()
                ));
            } else if array.data_type() != field.data_type() {
                return refuse(format!(
                    "column {name:?} is {}, not {}",
                    array.data_type(),
                    field.data_type()
                ));
            } else if !field.is_nullable() && array.null_count() > 0 {
                return refuse(format!("column {name:?} has nulls, but is not nullable"));
            }
        }
        Ok(())
    }
}

impl Open {
    fn new(draft: &Draft) -> Result<Self> {
        let TableFormat { schema, layout, .. } = TableFormat::of(draft.dataset());
        let fields = schema.fields();
        let kept = fields.len() * (size_of::<Encoder>() + size_of::<Tally>() + size_of::<Place>());
        Ok(Self {
            charge: draft.account().0.charge(kept)?,
            staging: Staging::new(fields),
            encoders: fields.iter().map(|field| Encoder::new(field.data_type(), *layout)).collect(),
            tallies: vec![Tally::default(); fields.len()],
            kept,
        })
    }

    fn write(&mut self, draft: &mut Draft, batch: &RecordBatch) -> Result<()> {
        let most = most_bytes(TableFormat::of(draft.dataset()).layout);
        let mut start = 0;
        while start < batch.num_rows() {
            let fit = self.staging.fit(
                batch.columns(),
                start..batch.num_rows(),
                SEGMENT_ROWS,
                draft.segment_bytes(most),
            );
            if fit.rows == 0 {
                self.flush(draft)?;
                continue;
            }
            let home = &draft.account().0;
            home.resize(&mut self.charge, self.kept + self.staging.heap_bytes() + fit.bytes)?;
            self.staging.push(batch.columns(), start..start + fit.rows)?;
            start += fit.rows;
        }
        draft.account().0.resize(&mut self.charge, self.kept + self.staging.heap_bytes())
    }

    /// Encodes the staged rows, if there are any, as one segment.
    fn flush(&mut self, draft: &mut Draft) -> Result<()> {
        let (rows, staged) = (self.staging.rows(), self.staging.heap_bytes());
        if rows == 0 {
            return Ok(());
        }
        let account = draft.account().clone();
        let home = &account.0;
        // A column is put together beside its parts, and may be nearly all of the segment.
        let working = 2 * staged + NotesWriter::heap_bytes(self.encoders.len());
        home.resize(&mut self.charge, self.kept + working)?;
        let mut notes = NotesWriter::new(self.encoders.len());
        let mut chunks =
            Chunks { account: &account, sealed: Vec::new(), shared: None, places: Vec::new() };
        for ((array, encoder), tally) in
            self.staging.take()?.zip(&mut self.encoders).zip(&mut self.tallies)
        {
            let array = array?;
            let before = encoder.heap_bytes();
            let (piece, _scratch) = encode(&account, encoder, &array)?;
            self.kept = self.kept - before + encoder.heap_bytes();
            home.resize(&mut self.charge, self.kept + working)?;
            notes.add(&array);
            tally.add(piece.len(), piece.encoding());
            chunks.place(&piece)?;
        }
        home.resize(&mut self.charge, self.kept + self.staging.heap_bytes())?;
        chunks.seal_shared();
        draft.push(
            rows,
            chunks.sealed.into_iter().flatten().collect(),
            &notes.finish(&chunks.places),
        )
    }
}

/// Encodes a column, and returns the charge for its scratch too. Training a string table takes a
/// few MiB, so where the budget has no room for that the piece stays plain.
fn encode(account: &Account, encoder: &mut Encoder, array: &ArrayRef) -> Result<(Piece, Charge)> {
    let bound = encoder.scratch_bound(array);
    if bound <= account.limit() / 2 {
        match account.0.charge(bound) {
            Ok(scratch) => return Ok((encoder.encode(array)?, scratch)),
            Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
            Err(_) => {}
        }
    }
    let mut plain = Encoder::new(array.data_type(), Layout::Plain);
    let scratch = account.0.charge(plain.scratch_bound(array))?;
    Ok((plain.encode(array)?, scratch))
}

/// The chunks of one segment, as its pieces arrive in column order.
struct Chunks<'a> {
    account: &'a Account,
    /// `None` keeps the place of the shared chunk that is still open.
    sealed: Vec<Option<Chunk>>,
    shared: Option<(usize, ChunkBuilder)>,
    places: Vec<Place>,
}

impl Chunks<'_> {
    fn place(&mut self, piece: &Piece) -> Result<()> {
        let append = |builder: &mut ChunkBuilder| {
            piece.parts().try_for_each(|part| builder.extend_from_slice(part))
        };
        if piece.len() >= SMALL_PIECE {
            let mut builder = self.account.chunk_builder(piece.len())?;
            append(&mut builder)?;
            let lane = self.places.len() as u32 + 1;
            self.places.push(Place::whole(self.sealed.len()));
            self.sealed.push(Some(builder.seal_in_lane(lane)));
            return Ok(());
        }
        let next_offset = |builder: &ChunkBuilder| builder.len().next_multiple_of(ALIGN);
        if self
            .shared
            .as_ref()
            .is_some_and(|(_, builder)| next_offset(builder) + piece.len() > SHARED_CHUNK)
        {
            self.seal_shared();
        }
        let (index, builder) = match &mut self.shared {
            Some(shared) => shared,
            none => {
                self.sealed.push(None);
                none.insert((self.sealed.len() - 1, self.account.chunk_builder(piece.len())?))
            }
        };
        builder.resize(next_offset(builder))?;
        self.places.push(Place::within(*index, builder.len(), piece.len()));
        append(builder)
    }

    fn seal_shared(&mut self) {
        if let Some((index, builder)) = self.shared.take() {
            self.sealed[index] = Some(builder.seal());
        }
    }
}
