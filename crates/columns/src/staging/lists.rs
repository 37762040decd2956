//! Stages for lists of every kind, and for maps, which Arrow lays out as lists of entries.
//!
//! Each works in the same way. It finds the spans of the child that the chosen rows use, appends
//! only those to the child's stage, and rewrites its offsets to point into the copy.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, GenericListViewArray, OffsetSizeTrait};
use arrow_data::ArrayDataBuilder;
use arrow_schema::Field;

use super::buffers::{StagedSize, StagingVec, narrow_index};
use super::flat::StagedOffsets;
use super::memory::StagingMemory;
use super::spans::{self, Spans, UsedRows};
use super::stage::{ArrayStage, ValueStage};
use crate::error::Result;

/// The spans of a child that `spans` use. `items` maps one span of the parent to one of the child.
fn child_spans(spans: &Spans, items: impl Fn(&Range<usize>) -> Range<usize>) -> Vec<Range<usize>> {
    let mut children = Vec::new();
    spans.iter().for_each(|span| spans::join(&mut children, items(span)));
    children
}

/// The stage for lists with offsets of type `O`, and for maps.
pub(super) struct ListStage<O> {
    offsets: StagedOffsets<O>,
    items: ArrayStage,
}

impl<O: OffsetSizeTrait> ListStage<O> {
    pub(super) fn new(item: &Field, memory: &StagingMemory) -> Self {
        Self { offsets: StagedOffsets::new(memory), items: ArrayStage::new(item, memory) }
    }

    /// The array's offsets, its child, and the spans of the child that `spans` use.
    fn resolve<'a>(
        array: &'a dyn Array,
        spans: &Spans,
    ) -> (&'a [O], &'a dyn Array, Vec<Range<usize>>) {
        let (offsets, items): (&[O], &dyn Array) = match array.as_map_opt() {
            Some(map) => (map.offsets().inner().inner().typed_data(), map.entries()),
            None => (array.as_list().value_offsets(), array.as_list::<O>().values().as_ref()),
        };
        (offsets, items, child_spans(spans, |span| StagedOffsets::items(offsets, span)))
    }
}

impl<O: OffsetSizeTrait> ValueStage for ListStage<O> {
    fn held(&self) -> StagedSize {
        self.offsets.held() + self.items.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let (_, items, used) = Self::resolve(array, spans);
        self.offsets.cost(spans::count(spans), spans::count(&used)) + self.items.cost(items, &used)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (offsets, items, used) = Self::resolve(array, spans);
        spans.iter().try_for_each(|span| self.offsets.append(offsets, span))?;
        self.items.append(items, &used)
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_buffer(self.offsets.finish()).add_child_data(self.items.finish()?))
    }
}

/// The stage for fixed-size lists, which have no offsets.
pub(super) struct FixedListStage(ArrayStage);

impl FixedListStage {
    pub(super) fn new(item: &Field, memory: &StagingMemory) -> Self {
        Self(ArrayStage::new(item, memory))
    }

    /// The array's child, and the spans of it that `spans` use.
    fn resolve<'a>(array: &'a dyn Array, spans: &Spans) -> (&'a dyn Array, Vec<Range<usize>>) {
        let list = array.as_fixed_size_list();
        let size = list.value_length() as usize;
        (list.values().as_ref(), child_spans(spans, |span| span.start * size..span.end * size))
    }
}

impl ValueStage for FixedListStage {
    fn held(&self) -> StagedSize {
        self.0.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let (items, used) = Self::resolve(array, spans);
        self.0.cost(items, &used)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (items, used) = Self::resolve(array, spans);
        self.0.append(items, &used)
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_child_data(self.0.finish()?))
    }
}

/// The stage for list views. Items that several rows of one push share are copied once.
pub(super) struct ListViewStage<O> {
    offsets: StagingVec<O>,
    sizes: StagingVec<O>,
    items: ArrayStage,
}

/// The items of one row of a list view. A null has none.
pub(super) fn list_view_items<O: OffsetSizeTrait>(
    list: &GenericListViewArray<O>,
    row: usize,
) -> Range<usize> {
    let start = list.offsets()[row].as_usize();
    if list.is_null(row) { 0..0 } else { start..start + list.sizes()[row].as_usize() }
}

impl<O: OffsetSizeTrait> ListViewStage<O> {
    pub(super) fn new(item: &Field, memory: &StagingMemory) -> Self {
        Self {
            offsets: StagingVec::new(memory),
            sizes: StagingVec::new(memory),
            items: ArrayStage::new(item, memory),
        }
    }

    /// The array as a list view, and the items that `spans` use.
    fn resolve<'a>(array: &'a dyn Array, spans: &Spans) -> (&'a GenericListViewArray<O>, UsedRows) {
        let list = array.as_list_view();
        let mut used = UsedRows::default();
        spans::rows(spans).for_each(|row| used.add(list_view_items(list, row)));
        used.sort_and_merge();
        (list, used)
    }
}

impl<O: OffsetSizeTrait> ValueStage for ListViewStage<O> {
    fn held(&self) -> StagedSize {
        self.offsets.held() + self.sizes.held() + self.items.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let (list, used) = Self::resolve(array, spans);
        let rows = spans::count(spans);
        self.offsets.cost(rows)
            + self.sizes.cost(rows)
            + self.items.cost(list.values(), used.spans())
            + StagedSize::check_fits::<O>(self.items.len() + spans::count(used.spans()))
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (list, used) = Self::resolve(array, spans);
        let base = self.items.len();
        // No offset or size exceeds the child's length, so this one check covers them all.
        narrow_index::<O>(base + spans::count(used.spans()))?;
        for items in spans::rows(spans).map(|row| list_view_items(list, row)) {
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
