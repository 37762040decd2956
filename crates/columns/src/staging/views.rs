//! The stage for text and binary views.
//!
//! A view is 16 bytes. It holds a string of up to 12 bytes inline, and points into a data buffer
//! for a *long* one. The stage copies the views, copies the long strings into one buffer of its
//! own, and points the views at that. Many views may share one string, so the strings are interned:
//! otherwise a small batch could become a huge segment.
//!
//! Hashing every string would take longer than encoding it, so there are two short cuts:
//!
//! 1. A small cache of recent views recognises one that the batch repeats, without reading its
//!    string.
//! 2. Once many strings have proved nearly all different, strings of moderate length are copied
//!    without a look-up. That goes on only while the batch itself stores them apart, so that the
//!    copy is about as large as the batch.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::Buffer;
use arrow_data::{ArrayDataBuilder, ByteView, MAX_INLINE_VIEW_LEN};

use super::buffers::{StagedSize, StagingVec};
use super::interner::Interner;
use super::memory::StagingMemory;
use super::spans::{self, Spans};
use super::stage::ValueStage;
use crate::error::Result;
use crate::strings::slot_of;

/// How many distinct strings must have been interned before any is copied without a look-up.
const MIN_INTERNED: usize = 2048;
/// The longest string, in bytes, that is copied without a look-up.
const MAX_UNHASHED_BYTES: u32 = 256;
/// The fewest rows that show whether a batch shares its strings. The choice between interning and
/// copying is made again after each group of this many.
const GROUP_ROWS: usize = 256;
/// A string of this many bytes is *huge*. To count one again for each row that shares it could end
/// a segment or a block after every row.
const MIN_HUGE_BYTES: u32 = 4 << 10;
/// The most huge strings that one estimate looks up among those staged, since that hashes them.
const MAX_HUGE_LOOK_UPS: usize = 2;

pub(super) struct ViewStage {
    views: StagingVec<u128>,
    long: Interner,
    /// How many long strings turned out to be staged already.
    repeats: usize,
}

/// The views and the data buffers of an array of text or binary views.
fn parts_of(array: &dyn Array) -> (&[u128], &[Buffer]) {
    match array.as_string_view_opt() {
        Some(text) => (text.views(), text.data_buffers()),
        None => (array.as_binary_view().views(), array.as_binary_view().data_buffers()),
    }
}

/// Whether the view's string is in a data buffer. A view's low 32 bits are its length.
fn is_long(view: u128) -> bool {
    view as u32 > MAX_INLINE_VIEW_LEN
}

/// The string of a long view.
fn string_of(view: u128, buffers: &[Buffer]) -> &[u8] {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    &buffers[buffer_index as usize][offset as usize..][..length as usize]
}

/// The same long view, but pointing at `offset` in data buffer 0.
fn repointed(view: u128, offset: u32) -> u128 {
    u128::from(view as u64) | u128::from(offset) << 96
}

/// Whether these views' strings can be copied without a look-up: none is very long, and nearly all
/// start after the end of those before them, so that few can be shared.
fn are_stored_apart(views: &[u128]) -> bool {
    let mut furthest_end = 0;
    let mut maybe_shared = 0;
    let mut longest = 0;
    for &view in views.iter().filter(|&&view| is_long(view)) {
        // The buffer's index above the offset, so that positions compare across buffers.
        let start = ((view >> 64) as u64).rotate_left(32);
        maybe_shared += usize::from(start < furthest_end);
        furthest_end = furthest_end.max(start.wrapping_add((view as u32).into()));
        longest = longest.max(view as u32);
    }
    maybe_shared <= views.len() / 8 && longest <= MAX_UNHASHED_BYTES
}

impl ViewStage {
    pub(super) fn new(memory: &StagingMemory) -> Self {
        Self { views: StagingVec::new(memory), long: Interner::new(memory), repeats: 0 }
    }

    /// An upper bound on the bytes that the strings of these huge views add to those staged.
    fn new_huge_bytes(&self, mut views: Vec<u128>, buffers: &[Buffer]) -> usize {
        views.sort_unstable();
        views.dedup();
        // The look-ups are for a segment that is nearly full, when few rows are measured at a time.
        let looks_up = views.len() <= MAX_HUGE_LOOK_UPS && self.long.len() > 0;
        let strings = views.iter().map(|&view| string_of(view, buffers));
        strings
            .filter(|string| !looks_up || self.long.find(string).is_none())
            .map(<[u8]>::len)
            .sum()
    }

    /// Whether so few strings have been repeats that interning saves next to nothing.
    fn seldom_repeats(&self) -> bool {
        self.repeats <= self.long.len() / 64
    }

    /// Copies the long strings of the staged `rows`, whose views still point into the batch's
    /// `buffers`, and points those views at the copies.
    fn copy_long_strings(&mut self, rows: Range<usize>, buffers: &[Buffer]) -> Result<()> {
        // Pairs of a view in the batch and the staged view that it became.
        let mut recent = [(0, 0); 64];
        let apart = rows.len() >= GROUP_ROWS
            && self.seldom_repeats()
            && are_stored_apart(&self.views[rows.clone()]);
        for first in rows.clone().step_by(GROUP_ROWS) {
            let skips_look_ups = apart && self.long.len() >= MIN_INTERNED && self.seldom_repeats();
            let views = &mut self.views[first..rows.end.min(first + GROUP_ROWS)];
            if skips_look_ups {
                for view in views.iter_mut().filter(|view| is_long(**view)) {
                    *view = repointed(*view, self.long.add_unnumbered(string_of(*view, buffers))?);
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
                        *ours = repointed(*view, self.long.start(id));
                    }
                }
                *view = *ours;
            }
        }
        Ok(())
    }
}

impl ValueStage for ViewStage {
    fn held(&self) -> StagedSize {
        self.views.held() + self.long.held()
    }

    /// Counts every long string as new, unless it is huge. That overestimates, but spares hashing
    /// each string twice.
    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let (views, buffers) = parts_of(array);
        let mut huge = Vec::new();
        let mut add = |(count, bytes): (usize, usize), &view: &u128| {
            if view as u32 >= MIN_HUGE_BYTES {
                huge.push(view);
                return (count + 1, bytes);
            }
            let long = usize::from(is_long(view));
            (count + long, bytes + long * view as u32 as usize)
        };
        let (count, bytes) = match array.nulls() {
            _ if buffers.is_empty() => (0, 0),
            None => spans
                .iter()
                .fold((0, 0), |sum, span| views[span.clone()].iter().fold(sum, &mut add)),
            Some(nulls) => {
                let valid = spans::rows(spans).filter(|&row| nulls.is_valid(row));
                valid.map(|row| &views[row]).fold((0, 0), add)
            }
        };
        let bytes = bytes + self.new_huge_bytes(huge, buffers);
        self.views.cost(spans::count(spans)) + self.long.cost(count, bytes)
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let (views, buffers) = parts_of(array);
        let first = self.views.len();
        self.views.reserve(spans::count(spans));
        spans.iter().for_each(|span| self.views.copy(&views[span.clone()]));
        if let Some(nulls) = array.nulls() {
            // A null row becomes the empty string, so that whatever it pointed at is not copied.
            let staged = self.views[first..].iter_mut().zip(spans::rows(spans));
            staged.for_each(|(view, row)| *view = if nulls.is_valid(row) { *view } else { 0 });
        }
        let rows = first..self.views.len();
        let has_long = !buffers.is_empty() && self.views[first..].iter().any(|&view| is_long(view));
        if has_long { self.copy_long_strings(rows, buffers) } else { Ok(()) }
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let long = Some(self.long.finish()).filter(|bytes| !bytes.is_empty());
        Ok(parts.add_buffer(self.views.finish()).add_buffers(long))
    }
}
