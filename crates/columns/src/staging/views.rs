//! The stage for text and binary views, over one buffer that has each long string once.
//!
//! Looking every string up would take longer than encoding it, so there are two short cuts. A view
//! that a batch repeats is recognised without reading its string. And once many strings have all
//! been different, short ones are copied unseen for as long as their batch stores them apart, so
//! that the copy is about as large as the batch.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::Buffer;
use arrow_data::{ArrayDataBuilder, ByteView, MAX_INLINE_VIEW_LEN};

use super::interner::Interner;
use super::pile::{Pile, Size};
use super::spans::{self, Spans};
use super::stage::Values;
use crate::error::Result;
use crate::strings::slot_of;

/// The strings that must be nearly all different, before others are copied unseen.
const TRIAL: usize = 2048;
/// The longest string that is copied unseen.
const SHORT: u32 = 256;
/// The fewest rows that show whether a batch shares its strings.
const MANY: usize = 256;

#[derive(Default)]
pub(super) struct Views {
    views: Pile<u128>,
    long: Interner,
    /// The long strings that were found to be repeats.
    repeats: usize,
}

fn parts_of(array: &dyn Array) -> (&[u128], &[Buffer]) {
    match array.as_string_view_opt() {
        Some(text) => (text.views(), text.data_buffers()),
        None => (array.as_binary_view().views(), array.as_binary_view().data_buffers()),
    }
}

fn is_long(view: u128) -> bool {
    view as u32 > MAX_INLINE_VIEW_LEN
}

fn string_of(view: u128, buffers: &[Buffer]) -> &[u8] {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    &buffers[buffer_index as usize][offset as usize..][..length as usize]
}

/// The view's length and prefix, for a string at `offset` in buffer 0.
fn moved(view: u128, offset: u32) -> u128 {
    u128::from(view as u64) | u128::from(offset) << 96
}

/// Whether the long strings are all short, and nearly all lie after those before them.
fn lie_apart(views: &[u128]) -> bool {
    let (mut next, mut behind, mut longest) = (0, 0, 0);
    for &view in views.iter().filter(|&&view| is_long(view)) {
        let start = ((view >> 64) as u64).rotate_left(32);
        behind += usize::from(start < next);
        next = next.max(start.wrapping_add((view as u32).into()));
        longest = longest.max(view as u32);
    }
    behind <= views.len() / 8 && longest <= SHORT
}

impl Views {
    fn seldom_repeats(&self) -> bool {
        self.repeats <= self.long.len() / 64
    }

    /// Points the staged views of `rows`, which still point into `buffers`, at our own buffer.
    fn adopt(&mut self, rows: Range<usize>, buffers: &[Buffer]) -> Result<()> {
        let mut recent = [(0, 0); 64];
        let apart =
            rows.len() >= MANY && self.seldom_repeats() && lie_apart(&self.views[rows.clone()]);
        for first in rows.clone().step_by(MANY) {
            let unseen = apart && self.long.len() >= TRIAL && self.seldom_repeats();
            let views = &mut self.views[first..rows.end.min(first + MANY)];
            if unseen {
                for view in views.iter_mut().filter(|view| is_long(**view)) {
                    *view = moved(*view, self.long.add_unnumbered(string_of(*view, buffers))?);
                }
                continue;
            }
            for view in views {
                let (theirs, ours) = &mut recent[slot_of(*view)];
                if *theirs == *view {
                    self.repeats += usize::from(is_long(*view));
                } else {
                    (*theirs, *ours) = (*view, *view);
                    if is_long(*view) {
                        let known = self.long.len();
                        let id = self.long.intern(string_of(*view, buffers))?;
                        self.repeats += usize::from(id < known);
                        *ours = moved(*view, self.long.start(id));
                    }
                }
                *view = *ours;
            }
        }
        Ok(())
    }
}

impl Values for Views {
    fn held(&self) -> Size {
        self.views.held() + self.long.held()
    }

    /// Counts every long string as new, which spares hashing each twice.
    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let (views, buffers) = parts_of(array);
        let add = |(count, bytes): (usize, usize), &view: &u128| {
            let long = usize::from(is_long(view));
            (count + long, bytes + long * view as u32 as usize)
        };
        let (count, bytes) = match array.nulls() {
            _ if buffers.is_empty() => (0, 0),
            None => {
                spans.iter().fold((0, 0), |sum, span| views[span.clone()].iter().fold(sum, add))
            }
            Some(nulls) => {
                let valid = spans::rows(spans).filter(|&row| nulls.is_valid(row));
                valid.map(|row| &views[row]).fold((0, 0), add)
            }
        };
        self.views.cost(spans::count(spans)) + self.long.cost(count, bytes)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let ((views, buffers), first) = (parts_of(array), self.views.len());
        self.views.reserve(spans::count(spans));
        spans.iter().for_each(|span| self.views.copy(&views[span.clone()]));
        if let Some(nulls) = array.nulls() {
            let staged = self.views[first..].iter_mut().zip(spans::rows(spans));
            staged.for_each(|(view, row)| *view = if nulls.is_valid(row) { *view } else { 0 });
        }
        let rows = first..self.views.len();
        let has_long = !buffers.is_empty() && self.views[first..].iter().any(|&view| is_long(view));
        if has_long { self.adopt(rows, buffers) } else { Ok(()) }
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let long = Some(self.long.finish()).filter(|bytes| !bytes.is_empty());
        Ok(parts.add_buffer(self.views.finish()).add_buffers(long))
    }
}
