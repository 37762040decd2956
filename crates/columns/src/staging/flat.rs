//! Stages for types without children.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, OffsetSizeTrait};
use arrow_buffer::Buffer;
use arrow_data::ArrayDataBuilder;

use super::pile::{Bits, Pile, Size, narrow};
use super::spans::{self, Spans};
use super::stage::Values;
use crate::error::Result;
use crate::numbers::fixed_width_bytes;

#[derive(Default)]
pub(super) struct Booleans(Bits);

impl Values for Booleans {
    fn held(&self) -> Size {
        self.0.held()
    }

    fn cost(&self, _: &dyn Array, spans: &Spans) -> Size {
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

/// Primitives and fixed-size binary.
pub(super) struct Fixed {
    width: usize,
    bytes: Pile<u8>,
}

impl Fixed {
    pub(super) fn new(width: usize) -> Self {
        Self { width, bytes: Pile::default() }
    }
}

impl Values for Fixed {
    fn held(&self) -> Size {
        self.bytes.held()
    }

    fn cost(&self, _: &dyn Array, spans: &Spans) -> Size {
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

/// Arrow's offsets, for strings or lists.
pub(super) struct Offsets<O>(Pile<O>);

impl<O: OffsetSizeTrait> Default for Offsets<O> {
    fn default() -> Self {
        let mut offsets = Pile::default();
        offsets.push(O::usize_as(0));
        Self(offsets)
    }
}

impl<O: OffsetSizeTrait> Offsets<O> {
    /// The bytes or items that belong to `rows`.
    pub(super) fn items(from: &[O], rows: &Range<usize>) -> Range<usize> {
        from[rows.start].as_usize()..from[rows.end].as_usize()
    }

    fn end(&self) -> usize {
        self.0[self.0.len() - 1].as_usize()
    }

    /// The leading zero is overhead, so that empty columns take none of a segment's bytes.
    pub(super) fn held(&self) -> Size {
        let held = self.0.held();
        Size { bytes: held.bytes - size_of::<O>(), ..held }
    }

    pub(super) fn cost(&self, rows: usize, items: usize) -> Size {
        self.0.cost(rows) + Size::reaching::<O>(self.end() + items)
    }

    pub(super) fn append(&mut self, from: &[O], rows: &Range<usize>) -> Result<()> {
        let (items, base) = (Self::items(from, rows), self.end());
        narrow::<O>(base + items.len())?;
        let ends = from[rows.start + 1..=rows.end].iter();
        self.0.extend(ends.map(|end| O::usize_as(end.as_usize() - items.start + base)));
        Ok(())
    }

    pub(super) fn finish(self) -> Buffer {
        self.0.finish()
    }
}

/// Text and binary with offsets.
#[derive(Default)]
pub(super) struct Variable<O: OffsetSizeTrait> {
    offsets: Offsets<O>,
    bytes: Pile<u8>,
}

fn offsets_and_bytes<O: OffsetSizeTrait>(array: &dyn Array) -> (&[O], &[u8]) {
    match array.as_string_opt::<O>() {
        Some(text) => (text.value_offsets(), text.value_data()),
        None => (array.as_binary().value_offsets(), array.as_binary::<O>().value_data()),
    }
}

impl<O: OffsetSizeTrait> Values for Variable<O> {
    fn held(&self) -> Size {
        self.offsets.held() + self.bytes.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let (offsets, _) = offsets_and_bytes::<O>(array);
        let bytes = spans.iter().map(|span| Offsets::items(offsets, span).len()).sum();
        self.offsets.cost(spans::count(spans), bytes) + self.bytes.cost(bytes)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (offsets, bytes) = offsets_and_bytes::<O>(array);
        for span in spans {
            self.offsets.append(offsets, span)?;
            self.bytes.copy(&bytes[Offsets::items(offsets, span)]);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_buffer(self.offsets.finish()).add_buffer(self.bytes.finish()))
    }
}
