//! Stages for structs, unions and run-end encoded arrays.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::RunEndIndexType;
use arrow_array::{Array, PrimitiveArray, UnionArray};
use arrow_buffer::ArrowNativeType;
use arrow_data::ArrayDataBuilder;
use arrow_schema::{Field, Fields, UnionFields, UnionMode};

use super::pile::{Pile, Size, narrow};
use super::spans::{self, Coverage, Spans};
use super::stage::{Stage, Values, held_by};
use crate::error::{Error, ErrorKind, Result};

fn finish_all(children: Box<[Stage]>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
    Ok(parts.child_data(children.into_iter().map(Stage::finish).collect::<Result<_>>()?))
}

pub(super) struct Struct(Box<[Stage]>);

impl Struct {
    pub(super) fn new(fields: &Fields) -> Self {
        Self(fields.iter().map(|field| Stage::new(field)).collect())
    }
}

impl Values for Struct {
    fn held(&self) -> Size {
        held_by(&self.0)
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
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

pub(super) struct Union {
    /// The type id of each child.
    ids: Box<[i8]>,
    children: Box<[Stage]>,
    type_ids: Pile<i8>,
    /// Only a dense union has them.
    offsets: Option<Pile<i32>>,
}

impl Union {
    pub(super) fn new(fields: &UnionFields, mode: UnionMode) -> Self {
        Self {
            ids: fields.iter().map(|(id, _)| id).collect(),
            children: fields.iter().map(|(_, field)| Stage::new(field)).collect(),
            type_ids: Pile::default(),
            offsets: (mode == UnionMode::Dense).then(Pile::default),
        }
    }

    /// The rows of each child that `spans` use, by type id.
    fn used(&self, union: &UnionArray, spans: &Spans) -> Vec<Coverage> {
        let ids = self.ids.iter().max().map_or(0, |&id| id as usize + 1);
        let mut used = vec![Coverage::default(); ids];
        match union.offsets() {
            Some(offsets) => spans::rows(spans).for_each(|row| {
                let offset = offsets[row] as usize;
                used[union.type_id(row) as usize].add(offset..offset + 1);
            }),
            None => self.ids.iter().for_each(|&id| {
                spans.iter().for_each(|span| used[id as usize].add(span.clone()));
            }),
        }
        used.iter_mut().for_each(Coverage::settle);
        used
    }
}

impl Values for Union {
    fn held(&self) -> Size {
        Size::overhead(self.ids.len())
            + held_by(&self.children)
            + self.type_ids.held()
            + self.offsets.as_ref().map_or(Size::NONE, Pile::held)
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let (union, rows) = (array.as_union(), spans::count(spans));
        let used = self.used(union, spans);
        let children = self.ids.iter().zip(&self.children);
        // No child has more rows than the union, so that bounds every offset.
        let offsets = |pile: &Pile<i32>| pile.cost(rows) + Size::reaching::<i32>(pile.len() + rows);
        self.type_ids.cost(rows)
            + self.offsets.as_ref().map_or(Size::NONE, offsets)
            + children
                .filter(|&(&id, stage)| stage.takes(union.child(id).data_type()))
                .map(|(&id, stage)| stage.cost(union.child(id), used[id as usize].spans()))
                .sum()
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let union = array.as_union();
        let used = self.used(union, spans);
        let mut bases = vec![0; used.len()];
        for (&id, stage) in self.ids.iter().zip(&mut self.children) {
            // Arrow lets safe code give a union a child that is not of its field's type (S7).
            let found = union.child(id).data_type();
            if !stage.takes(found) {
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
                offsets.push(narrow(bases[id] + used[id].position(union.value_offset(row)))?);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let parts = parts.add_buffer(self.type_ids.finish());
        finish_all(self.children, parts.add_buffers(self.offsets.map(Pile::finish)))
    }
}

pub(super) struct Runs<R: RunEndIndexType> {
    ends: Pile<R::Native>,
    values: Stage,
}

impl<R: RunEndIndexType> Runs<R> {
    pub(super) fn new(values: &Field) -> Self {
        Self { ends: Pile::default(), values: Stage::new(values) }
    }

    fn len(&self) -> usize {
        self.ends.last().map_or(0, |end| end.as_usize())
    }

    /// The runs that some rows fall in.
    fn runs(array: &dyn Array, rows: &Range<usize>) -> Range<usize> {
        let ends = array.as_run::<R>().run_ends();
        ends.get_physical_index(rows.start)..ends.get_physical_index(rows.end - 1) + 1
    }
}

impl<R: RunEndIndexType> Values for Runs<R> {
    fn held(&self) -> Size {
        self.ends.held() + self.values.held()
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let mut used = Vec::new();
        spans.iter().for_each(|span| spans::join(&mut used, Self::runs(array, span)));
        self.ends.cost(spans::count(&used))
            + self.values.cost(array.as_run::<R>().values(), &used)
            + Size::reaching::<R::Native>(self.len() + spans::count(spans))
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let source = array.as_run::<R>();
        let (ends, offset) = (source.run_ends().values(), source.run_ends().offset());
        let (mut used, mut previous) = (Vec::new(), None);
        for span in spans {
            let (runs, base) = (Self::runs(array, span), self.len());
            for run in runs.clone() {
                let end = narrow(base + span.end.min(ends[run].as_usize() - offset) - span.start)?;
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
