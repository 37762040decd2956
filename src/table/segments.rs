//! Encoding staged columns, and laying their pieces out in chunks.

use super::format::{FloatMinimum, Place, Remarks, SHARED_CHUNK, SMALL_PIECE, TableFormat};
use super::notes::NotesWriter;
use crate::account::Account;
use crate::account::Charge;
use crate::arrow::array::{Array, ArrayRef};
use crate::cache::{PartitionDraft, SegmentChunks};
use crate::error::{ErrorKind, Result};
use crate::pool::{Chunk, ChunkBuilder, Reporting};
use bytes::Bytes;
use forebay_columns::{
    ALIGNMENT, CrossColumnEncoder, EncodedColumn, Encoder, Encoding, Layout, SearchEffort,
    least_above_negative_nans,
};
use std::sync::Arc;

/// Encoders keep tables and tokens in at most this share of the limit.
const KEPT_SHARE: usize = 16;

/// More than the heap behind a piece, apart from its bytes.
const PIECE_BYTES: usize = size_of::<(EncodedColumn, Place)>() + 256;

/// What a writer keeps from one segment to the next.
pub(super) struct SegmentWriter {
    encoders: Vec<Encoder>,
    /// Each column's last shared table, and the chunk that has it.
    tables: Vec<Option<(Bytes, Arc<Chunk>)>>,
    relations: CrossColumnEncoder,
    /// The heap of all this, while no encoder remembers anything.
    fixed: usize,
    charge: Charge,
}

impl SegmentWriter {
    pub fn new(draft: &PartitionDraft) -> Result<Self> {
        let columns = TableFormat::of(draft.dataset()).schema.fields().len();
        let each = size_of::<(Encoder, Option<(Bytes, Arc<Chunk>)>)>();
        let fixed = columns * each + CrossColumnEncoder::heap_bound(columns);
        Ok(Self {
            charge: draft.account().charge(fixed)?,
            encoders: std::iter::repeat_with(Encoder::default).take(columns).collect(),
            tables: vec![None; columns],
            relations: CrossColumnEncoder::default(),
            fixed,
        })
    }

    /// Adds a segment to the draft. `more` says that another will follow.
    pub fn write(
        &mut self,
        draft: &mut PartitionDraft,
        (rows, weight): (usize, usize),
        columns: impl Iterator<Item = forebay_columns::Result<ArrayRef>>,
        more: bool,
    ) -> Result<()> {
        let (account, count) = (draft.account().clone(), self.encoders.len());
        let TableFormat { schema, layout, .. } = TableFormat::of(draft.dataset());
        let _working = account.charge(count * PIECE_BYTES + NotesWriter::heap_bytes(count))?;
        let (mut notes, mut pieces) = (NotesWriter::new(count), Vec::with_capacity(count));
        // A place has room for this many tables.
        let more = more && count <= u16::MAX.into();
        let mut float_minimums = Vec::new();
        for (column, array) in columns.enumerate() {
            let array = array?;
            let statistics = notes.add(&array);
            if statistics.has_negative_nan(array.data_type())
                && let Some(key) = least_above_negative_nans(&array)
            {
                float_minimums.push(FloatMinimum { column: column as u64, key });
            }
            pieces.push(self.encode(&account, column, &array, *layout, more)?);
        }
        if *layout == Layout::Compact
            && let Some(bound) = self.relations.scratch_bound(rows, count)
            && let Some(_scratch) = spare(&account, bound)?
        {
            self.relations.apply(schema.fields(), rows, &mut pieces);
        }
        let (mut layout, mut remarks) = (Layouter::new(&account, count), Remarks::new(weight));
        for (column, piece) in pieces.into_iter().enumerate() {
            remarks.add(piece.encoding);
            layout.place(&piece, self.table_of(&account, column, &piece)?)?;
        }
        remarks.add_float_minimums(&float_minimums);
        let (chunks, places) = layout.finish();
        draft.push_segment(rows, chunks, &notes.finish(&places), &remarks.0)
    }

    /// Searches as hard as the budget has room for. With no room at all, the piece stays plain.
    fn encode(
        &mut self,
        account: &Account,
        column: usize,
        array: &dyn Array,
        layout: Layout,
        more: bool,
    ) -> Result<EncodedColumn> {
        let efforts = if layout == Layout::Compact {
            &[SearchEffort::Full, SearchEffort::Light][..]
        } else {
            &[]
        };
        for &effort in efforts {
            let Some(_scratch) = spare(account, Encoder::scratch_bound(array, Some(effort)))?
            else {
                continue;
            };
            let encoder = &mut self.encoders[column];
            let others = self.charge.bytes() - encoder.heap_bytes();
            let has_room = others - self.fixed < account.limit() / KEPT_SHARE;
            let piece = encoder.encode(array, effort, more && has_room);
            account.resize_charge(&mut self.charge, others + encoder.heap_bytes())?;
            return Ok(piece);
        }
        let _scratch = account.charge(Encoder::scratch_bound(array, None))?;
        Ok(EncodedColumn::plain(array))
    }

    /// The chunk of the piece's table.
    fn table_of(
        &mut self,
        account: &Account,
        column: usize,
        piece: &EncodedColumn,
    ) -> Result<Option<Arc<Chunk>>> {
        let last = &mut self.tables[column];
        // A table that only this still has will never be used again.
        last.take_if(|(bytes, _)| bytes.is_unique());
        let Some(table) = &piece.table else { return Ok(None) };
        if last.as_ref().is_none_or(|(bytes, _)| bytes.as_ptr() != table.as_ptr()) {
            *last = Some((table.clone(), account.chunk_from(table)?.into()));
        }
        Ok(last.as_ref().map(|(_, chunk)| chunk.clone()))
    }
}

/// Scratch for work that only makes things smaller, if the budget can spare it.
fn spare(account: &Account, bytes: usize) -> Result<Option<Charge>> {
    match (bytes <= account.limit() / 2).then(|| account.reporting(Reporting::Never).charge(bytes))
    {
        Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => Err(error),
        charge => Ok(charge.and_then(Result::ok)),
    }
}

/// The chunks of one segment, as its pieces arrive in column order.
struct Layouter<'a> {
    account: &'a Account,
    /// `None` keeps the place of the chunk of small pieces that is still open.
    sealed: Vec<Option<Chunk>>,
    small: Option<(usize, ChunkBuilder)>,
    tables: Vec<Arc<Chunk>>,
    places: Vec<Place>,
}

impl<'a> Layouter<'a> {
    fn new(account: &'a Account, columns: usize) -> Self {
        let places = Vec::with_capacity(columns);
        Self { account, sealed: Vec::new(), small: None, tables: Vec::new(), places }
    }

    fn place(&mut self, piece: &EncodedColumn, table: Option<Arc<Chunk>>) -> Result<()> {
        let mut place =
            if piece.len() >= SMALL_PIECE { self.alone(piece)? } else { self.beside(piece)? };
        if let Some(table) = table {
            self.tables.push(table);
            place.table = self.tables.len() as u16;
        }
        if let Some(base) = piece.base {
            let distance = base as isize - self.places.len() as isize;
            place.base = distance.try_into().expect("a base is near its column");
        }
        self.places.push(place);
        Ok(())
    }

    fn alone(&mut self, piece: &EncodedColumn) -> Result<Place> {
        let mut builder = self.account.chunk_builder(piece.len())?;
        piece.parts().try_for_each(|part| builder.extend_from_slice(part))?;
        self.sealed.push(Some(builder.seal_in_lane(self.places.len() as u32 + 1)));
        Ok(Place::whole(self.sealed.len() - 1))
    }

    fn beside(&mut self, piece: &EncodedColumn) -> Result<Place> {
        let alignment = if piece.encoding == Encoding::Plain { ALIGNMENT } else { 1 };
        let next_offset = |builder: &ChunkBuilder| builder.len().next_multiple_of(alignment);
        let is_full = |(_, builder): &(_, _)| next_offset(builder) + piece.len() > SHARED_CHUNK;
        if self.small.as_ref().is_some_and(is_full) {
            self.seal_small();
        }
        let (index, builder) = match &mut self.small {
            Some(small) => small,
            none => {
                self.sealed.push(None);
                none.insert((self.sealed.len() - 1, self.account.chunk_builder(piece.len())?))
            }
        };
        builder.resize(next_offset(builder))?;
        let place = Place::within(*index, builder.len(), piece.len());
        piece.parts().try_for_each(|part| builder.extend_from_slice(part)).map(|()| place)
    }

    fn seal_small(&mut self) {
        if let Some((index, builder)) = self.small.take() {
            self.sealed[index] = Some(builder.seal());
        }
    }

    fn finish(mut self) -> (SegmentChunks, Vec<Place>) {
        self.seal_small();
        let own = self.sealed.into_iter().flatten().collect();
        (SegmentChunks { own, shared: self.tables.into_iter().rev().collect() }, self.places)
    }
}
