//! Stages for the types without children: booleans, fixed-width values, and text and binary with
//! offsets. Views have [their own](super::views).
//!
//! Each copies a whole span of rows at once. Values under nulls are copied with the rest, since
//! skipping them would take a look at each row.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, OffsetSizeTrait};
use arrow_buffer::Buffer;
use arrow_data::ArrayDataBuilder;

use super::buffers::{StagedSize, StagingBitmap, StagingVec, narrow_index};
use super::memory::StagingMemory;
use super::spans::{self, Spans};
use super::stage::ValueStage;
use crate::error::Result;
use crate::numbers::fixed_width_bytes;

/// The stage for booleans.
pub(super) struct BooleanStage(StagingBitmap);

impl BooleanStage {
    pub(super) fn new(memory: &StagingMemory) -> Self {
        Self(StagingBitmap::new(memory))
    }
}

impl ValueStage for BooleanStage {
    fn held(&self) -> StagedSize {
        self.0.held()
    }

    fn cost(&self, _: &dyn Array, spans: &Spans) -> StagedSize {
        self.0.cost(spans::count(spans))
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let from = array.as_boolean().values();
        spans.iter().for_each(|span| self.0.copy(from, span.start, span.len()));
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_buffer(self.0.finish().into_inner()))
    }
}

/// The stage for primitives and fixed-size binary, whose values it copies as `width` bytes each.
pub(super) struct FixedWidthStage {
    width: usize,
    bytes: StagingVec<u8>,
}

impl FixedWidthStage {
    pub(super) fn new(width: usize, memory: &StagingMemory) -> Self {
        Self { width, bytes: StagingVec::new(memory) }
    }
}

impl ValueStage for FixedWidthStage {
    fn held(&self) -> StagedSize {
        self.bytes.held()
    }

    fn cost(&self, _: &dyn Array, spans: &Spans) -> StagedSize {
        self.bytes.cost(spans::count(spans) * self.width)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let from = fixed_width_bytes(array);
        for span in spans {
            self.bytes.copy(&from[span.start * self.width..span.end * self.width]);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_buffer(self.bytes.finish()))
    }
}

/// An Arrow offsets buffer under construction, for strings or lists. It always starts with a zero.
pub(super) struct StagedOffsets<O>(StagingVec<O>);

impl<O: OffsetSizeTrait> StagedOffsets<O> {
    pub(super) fn new(memory: &StagingMemory) -> Self {
        let mut offsets = StagingVec::new(memory);
        offsets.push(O::usize_as(0));
        Self(offsets)
    }

    /// The bytes or items that belong to `rows` in an array with the offsets `from`.
    pub(super) fn items(from: &[O], rows: &Range<usize>) -> Range<usize> {
        from[rows.start].as_usize()..from[rows.end].as_usize()
    }

    /// The number of bytes or items that the staged rows have.
    fn end(&self) -> usize {
        self.0[self.0.len() - 1].as_usize()
    }

    /// The leading zero is overhead, so that empty columns take none of a segment's bytes.
    pub(super) fn held(&self) -> StagedSize {
        let held = self.0.held();
        StagedSize { bytes: held.bytes - size_of::<O>(), ..held }
    }

    /// The cost of `rows` more offsets that span `items` more bytes or items.
    pub(super) fn cost(&self, rows: usize, items: usize) -> StagedSize {
        self.0.cost(rows) + StagedSize::check_fits::<O>(self.end() + items)
    }

    /// Appends the offsets of `rows`, shifted so that their items follow those already staged.
    pub(super) fn append(&mut self, from: &[O], rows: &Range<usize>) -> Result<()> {
        let items = Self::items(from, rows);
        let base = self.end();
        // Offsets ascend, so if the last one fits, they all do.
        narrow_index::<O>(base + items.len())?;
        let ends = from[rows.start + 1..=rows.end].iter();
        self.0.extend(ends.map(|end| O::usize_as(end.as_usize() - items.start + base)));
        Ok(())
    }

    pub(super) fn finish(self) -> Buffer {
        self.0.finish()
    }
}

/// The stage for text and binary with offsets of type `O`.
pub(super) struct ByteArrayStage<O: OffsetSizeTrait> {
    offsets: StagedOffsets<O>,
    bytes: StagingVec<u8>,
}

impl<O: OffsetSizeTrait> ByteArrayStage<O> {
    pub(super) fn new(memory: &StagingMemory) -> Self {
        Self { offsets: StagedOffsets::new(memory), bytes: StagingVec::new(memory) }
    }
}

fn offsets_and_bytes<O: OffsetSizeTrait>(array: &dyn Array) -> (&[O], &[u8]) {
    match array.as_string_opt::<O>() {
        Some(text) => (text.value_offsets(), text.value_data()),
        None => (array.as_binary().value_offsets(), array.as_binary::<O>().value_data()),
    }
}

impl<O: OffsetSizeTrait> ValueStage for ByteArrayStage<O> {
    fn held(&self) -> StagedSize {
        self.offsets.held() + self.bytes.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let (offsets, _) = offsets_and_bytes::<O>(array);
        let bytes = spans.iter().map(|span| StagedOffsets::items(offsets, span).len()).sum();
        self.offsets.cost(spans::count(spans), bytes) + self.bytes.cost(bytes)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (offsets, bytes) = offsets_and_bytes::<O>(array);
        for span in spans {
            self.offsets.append(offsets, span)?;
            self.bytes.copy(&bytes[StagedOffsets::items(offsets, span)]);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_buffer(self.offsets.finish()).add_buffer(self.bytes.finish()))
    }
}
