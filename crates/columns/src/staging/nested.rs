//! Stages for structs, unions and run-end encoded arrays.
//!
//! Each passes on to its children's stages the spans that its rows use. For a struct or a sparse
//! union these are the same spans. A dense union follows its offsets, and a run-end encoded array
//! takes the runs that its rows fall in.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::RunEndIndexType;
use arrow_array::{Array, PrimitiveArray, UnionArray};
use arrow_buffer::ArrowNativeType;
use arrow_data::ArrayDataBuilder;
use arrow_schema::{Field, Fields, UnionFields, UnionMode};

use super::buffers::{StagedSize, StagingVec, narrow_index};
use super::memory::StagingMemory;
use super::spans::{self, Spans, UsedRows};
use super::stage::{ArrayStage, ValueStage, held_by};
use crate::error::{Error, ErrorKind, Result};

/// Finishes the children, and adds them to `parts`.
fn finish_all(children: Box<[ArrayStage]>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
    Ok(parts.child_data(children.into_iter().map(ArrayStage::finish).collect::<Result<_>>()?))
}

/// The stage for structs, with a child for each field.
pub(super) struct StructStage(Box<[ArrayStage]>);

impl StructStage {
    pub(super) fn new(fields: &Fields, memory: &StagingMemory) -> Self {
        Self(fields.iter().map(|field| ArrayStage::new(field, memory)).collect())
    }
}

impl ValueStage for StructStage {
    fn held(&self) -> StagedSize {
        held_by(&self.0)
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let children = self.0.iter().zip(array.as_struct().columns());
        children.map(|(stage, child)| stage.cost(child, spans)).sum()
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let mut children = self.0.iter_mut().zip(array.as_struct().columns());
        children.try_for_each(|(stage, child)| stage.append(child, spans))
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        finish_all(self.0, parts)
    }
}

/// The stage for sparse and dense unions.
pub(super) struct UnionStage {
    /// The type id of each child.
    ids: Box<[i8]>,
    children: Box<[ArrayStage]>,
    /// The type id of each row.
    type_ids: StagingVec<i8>,
    /// Each row's position in its child. Only a dense union has them.
    offsets: Option<StagingVec<i32>>,
}

impl UnionStage {
    pub(super) fn new(fields: &UnionFields, mode: UnionMode, memory: &StagingMemory) -> Self {
        Self {
            ids: fields.iter().map(|(id, _)| id).collect(),
            children: fields.iter().map(|(_, field)| ArrayStage::new(field, memory)).collect(),
            type_ids: StagingVec::new(memory),
            offsets: (mode == UnionMode::Dense).then(|| StagingVec::new(memory)),
        }
    }

    /// The rows of each child that `spans` use, indexed by type id.
    fn used(&self, union: &UnionArray, spans: &Spans) -> Vec<UsedRows> {
        let ids = self.ids.iter().max().map_or(0, |&id| id as usize + 1);
        let mut used = vec![UsedRows::default(); ids];
        match union.offsets() {
            Some(offsets) => spans::rows(spans).for_each(|row| {
                let offset = offsets[row] as usize;
                used[union.type_id(row) as usize].add(offset..offset + 1);
            }),
            None => self.ids.iter().for_each(|&id| {
                spans.iter().for_each(|span| used[id as usize].add(span.clone()));
            }),
        }
        used.iter_mut().for_each(UsedRows::sort_and_merge);
        used
    }
}

impl ValueStage for UnionStage {
    fn held(&self) -> StagedSize {
        StagedSize::overhead(self.ids.len())
            + held_by(&self.children)
            + self.type_ids.held()
            + self.offsets.as_ref().map_or(StagedSize::NONE, StagingVec::held)
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let union = array.as_union();
        let rows = spans::count(spans);
        let used = self.used(union, spans);
        let children = self.ids.iter().zip(&self.children);
        // No child has more rows than the union, so that bounds every offset.
        let offsets = |offsets: &StagingVec<i32>| {
            offsets.cost(rows) + StagedSize::check_fits::<i32>(offsets.len() + rows)
        };
        self.type_ids.cost(rows)
            + self.offsets.as_ref().map_or(StagedSize::NONE, offsets)
            + children
                // A child of the wrong type cannot be measured. `append` reports it.
                .filter(|&(&id, stage)| stage.accepts(union.child(id).data_type()))
                .map(|(&id, stage)| stage.cost(union.child(id), used[id as usize].spans()))
                .sum()
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let union = array.as_union();
        let used = self.used(union, spans);
        // By type id, the length that each child had before this append.
        let mut bases = vec![0; used.len()];
        for (&id, stage) in self.ids.iter().zip(&mut self.children) {
            // Arrow lets safe code give a union a child that is not of its field's type. Copying
            // that would make an invalid array (S7 in `SAFETY.md`).
            let found = union.child(id).data_type();
            if !stage.accepts(found) {
                let message = format!("child {id} of a union is {found}, unlike its field");
                return Err(Error::new(ErrorKind::TypeMismatch, message));
            }
            bases[id as usize] = stage.len();
            stage.append(union.child(id), used[id as usize].spans())?;
        }
        spans.iter().for_each(|span| self.type_ids.copy(&union.type_ids()[span.clone()]));
        if let Some(offsets) = &mut self.offsets {
            for row in spans::rows(spans) {
                let id = union.type_id(row) as usize;
                offsets.push(narrow_index(bases[id] + used[id].position(union.value_offset(row)))?);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let parts = parts.add_buffer(self.type_ids.finish());
        finish_all(self.children, parts.add_buffers(self.offsets.map(StagingVec::finish)))
    }
}

/// The stage for run-end encoded arrays whose run ends have the type `R`.
pub(super) struct RunEndStage<R: RunEndIndexType> {
    ends: StagingVec<R::Native>,
    values: ArrayStage,
}

impl<R: RunEndIndexType> RunEndStage<R> {
    pub(super) fn new(values: &Field, memory: &StagingMemory) -> Self {
        Self { ends: StagingVec::new(memory), values: ArrayStage::new(values, memory) }
    }

    /// The number of rows, which is where the last run ends.
    fn len(&self) -> usize {
        self.ends.last().map_or(0, |end| end.as_usize())
    }

    /// The runs that some rows fall in.
    fn runs(array: &dyn Array, rows: &Range<usize>) -> Range<usize> {
        let ends = array.as_run::<R>().run_ends();
        ends.get_physical_index(rows.start)..ends.get_physical_index(rows.end - 1) + 1
    }
}

impl<R: RunEndIndexType> ValueStage for RunEndStage<R> {
    fn held(&self) -> StagedSize {
        self.ends.held() + self.values.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let mut used = Vec::new();
        spans.iter().for_each(|span| spans::join(&mut used, Self::runs(array, span)));
        self.ends.cost(spans::count(&used))
            + self.values.cost(array.as_run::<R>().values(), &used)
            + StagedSize::check_fits::<R::Native>(self.len() + spans::count(spans))
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let source = array.as_run::<R>();
        let ends = source.run_ends().values();
        // A sliced array keeps its parent's run ends, which count from the parent's first row.
        let offset = source.run_ends().offset();
        let mut used = Vec::new();
        let mut previous = None;
        for span in spans {
            let runs = Self::runs(array, span);
            let base = self.len();
            for run in runs.clone() {
                // Cut the run at the end of the span, and count from the first staged row.
                let end =
                    narrow_index(base + span.end.min(ends[run].as_usize() - offset) - span.start)?;
                match self.ends.last_mut() {
                    // Two spans within one run share its value.
                    Some(last) if previous == Some(run) => *last = end,
                    _ => self.ends.push(end),
                }
                previous = Some(run);
            }
            spans::join(&mut used, runs);
        }
        self.values.append(source.values(), &used)
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let ends = PrimitiveArray::<R>::new(self.ends.finish().into(), None);
        Ok(parts.child_data(vec![ends.into(), self.values.finish()?]))
    }
}
