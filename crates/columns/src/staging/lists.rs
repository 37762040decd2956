//! Stages for lists of every kind, and maps.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, GenericListViewArray, OffsetSizeTrait};
use arrow_data::ArrayDataBuilder;
use arrow_schema::Field;

use super::flat::Offsets;
use super::pile::{Pile, Size, narrow};
use super::spans::{self, Coverage, Spans};
use super::stage::{Stage, Values};
use crate::error::Result;

/// The spans of a child, given the one that belongs to each span of its parent.
fn child_spans(spans: &Spans, items: impl Fn(&Range<usize>) -> Range<usize>) -> Vec<Range<usize>> {
    let mut children = Vec::new();
    spans.iter().for_each(|span| spans::join(&mut children, items(span)));
    children
}

/// Lists with offsets, and maps.
pub(super) struct List<O> {
    offsets: Offsets<O>,
    items: Stage,
}

impl<O: OffsetSizeTrait> List<O> {
    pub(super) fn new(item: &Field) -> Self {
        Self { offsets: Offsets::default(), items: Stage::new(item) }
    }

    fn open<'a>(
        array: &'a dyn Array,
        spans: &Spans,
    ) -> (&'a [O], &'a dyn Array, Vec<Range<usize>>) {
        let (offsets, items): (&[O], &dyn Array) = match array.as_map_opt() {
            Some(map) => (map.offsets().inner().inner().typed_data(), map.entries()),
            None => (array.as_list().value_offsets(), array.as_list::<O>().values().as_ref()),
        };
        (offsets, items, child_spans(spans, |span| Offsets::items(offsets, span)))
    }
}

impl<O: OffsetSizeTrait> Values for List<O> {
    fn held(&self) -> Size {
        self.offsets.held() + self.items.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let (_, items, used) = Self::open(array, spans);
        self.offsets.cost(spans::count(spans), spans::count(&used)) + self.items.cost(items, &used)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (offsets, items, used) = Self::open(array, spans);
        spans.iter().try_for_each(|span| self.offsets.append(offsets, span))?;
        self.items.append(items, &used)
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_buffer(self.offsets.finish()).add_child_data(self.items.finish()?))
    }
}

pub(super) struct FixedList(Stage);

impl FixedList {
    pub(super) fn new(item: &Field) -> Self {
        Self(Stage::new(item))
    }

    fn open<'a>(array: &'a dyn Array, spans: &Spans) -> (&'a dyn Array, Vec<Range<usize>>) {
        let list = array.as_fixed_size_list();
        let size = list.value_length() as usize;
        (list.values().as_ref(), child_spans(spans, |span| span.start * size..span.end * size))
    }
}

impl Values for FixedList {
    fn held(&self) -> Size {
        self.0.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let (items, used) = Self::open(array, spans);
        self.0.cost(items, &used)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (items, used) = Self::open(array, spans);
        self.0.append(items, &used)
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_child_data(self.0.finish()?))
    }
}

/// List views. Items that rows of one push share stay shared.
pub(super) struct ListView<O> {
    offsets: Pile<O>,
    sizes: Pile<O>,
    items: Stage,
}

/// The items of one row of a list view. A null has none.
pub(super) fn viewed<O: OffsetSizeTrait>(
    list: &GenericListViewArray<O>,
    row: usize,
) -> Range<usize> {
    let start = list.offsets()[row].as_usize();
    if list.is_null(row) { 0..0 } else { start..start + list.sizes()[row].as_usize() }
}

impl<O: OffsetSizeTrait> ListView<O> {
    pub(super) fn new(item: &Field) -> Self {
        Self { offsets: Pile::default(), sizes: Pile::default(), items: Stage::new(item) }
    }

    fn open<'a>(array: &'a dyn Array, spans: &Spans) -> (&'a GenericListViewArray<O>, Coverage) {
        let (list, mut used) = (array.as_list_view(), Coverage::default());
        spans::rows(spans).for_each(|row| used.add(viewed(list, row)));
        used.settle();
        (list, used)
    }
}

impl<O: OffsetSizeTrait> Values for ListView<O> {
    fn held(&self) -> Size {
        self.offsets.held() + self.sizes.held() + self.items.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let ((list, used), rows) = (Self::open(array, spans), spans::count(spans));
        self.offsets.cost(rows)
            + self.sizes.cost(rows)
            + self.items.cost(list.values(), used.spans())
            + Size::reaching::<O>(self.items.len() + spans::count(used.spans()))
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let ((list, used), base) = (Self::open(array, spans), self.items.len());
        narrow::<O>(base + spans::count(used.spans()))?;
        for items in spans::rows(spans).map(|row| viewed(list, row)) {
            let start = if items.is_empty() { 0 } else { base + used.position(items.start) };
            self.offsets.push(O::usize_as(start));
            self.sizes.push(O::usize_as(items.len()));
        }
        self.items.append(list.values(), used.spans())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let parts = parts.add_buffers([self.offsets.finish(), self.sizes.finish()]);
        Ok(parts.add_child_data(self.items.finish()?))
    }
}
