//! Turns one column of each segment into a piece.

use arrow_array::Array;
use arrow_schema::DataType;
use bytes::Bytes;

use super::encodings::ints::{self, SearchOptions};
use super::encodings::text::{self, StringOptions};
use super::encodings::{Encoding, mask::RowMask, plain, validity};
use super::format::{EncodedColumn, ValueKind};
use super::strings::{StringLayout, StringRows};
use super::wire::{MAX_DECODED, put_bytes};
use super::{nested, numbers};

/// An encoding must save one part in this many, to be worth giving up reads without a copy.
const MIN_SAVING: usize = 16;

/// Encoded values, and the shared table that they refer to.
type Values = (Vec<u8>, Option<Bytes>);

/// How hard to search. More effort takes more scratch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SearchEffort {
    Full,
    /// One encoding within another at most, no tokens and no shared tables.
    Light,
}

impl SearchEffort {
    pub(super) fn depth(self) -> u8 {
        if self == Self::Full { 4 } else { 1 }
    }
}

/// What is known of the array being encoded.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub(super) effort: SearchEffort,
    /// Whether more segments may follow.
    pub(super) more: bool,
    /// Whether it is a whole column, which can have a shared table.
    pub(super) share: bool,
}

/// Encodes one column, segment after segment.
#[derive(Default)]
pub struct Encoder {
    memory: text::StringEncoder,
    /// One for each child of a nested type.
    children: Vec<Encoder>,
}

impl Encoder {
    /// An upper bound on the heap that [`encode`](Self::encode) adds while it runs, its result
    /// included. With no `effort`, that of [`EncodedColumn::plain`].
    pub fn scratch_bound(array: &dyn Array, effort: Option<SearchEffort>) -> usize {
        let headers = plain::scratch_bound(&array.to_data());
        let Some(effort) = effort else { return headers };
        let plain = EncodedColumn::plain(array).len();
        if plain > MAX_DECODED / 2 {
            headers
        } else {
            headers + working_bound(array, plain, effort)
        }
    }

    /// The heap kept between segments. Replacing the encoder at any time gives it up.
    pub fn heap_bytes(&self) -> usize {
        let children = self.children.iter().map(Self::heap_bytes).sum::<usize>();
        self.memory.heap_bytes() + self.children.capacity() * size_of::<Self>() + children
    }

    /// Every array must have the same type. `more` says whether another may follow, which is when
    /// tables are kept and shared.
    pub fn encode(&mut self, array: &dyn Array, effort: SearchEffort, more: bool) -> EncodedColumn {
        self.piece(array, Occasion { effort, more, share: effort == SearchEffort::Full })
    }

    pub(super) fn piece(&mut self, array: &dyn Array, occasion: Occasion) -> EncodedColumn {
        let plain = EncodedColumn::plain(array);
        if array.is_empty() || plain.len() > MAX_DECODED / 2 {
            return plain;
        }
        let valid = validity::of(array);
        let search = SearchOptions::new(occasion.effort.depth());
        let values = self.values(array, plain.len(), search.with_valid(valid.as_ref()), occasion);
        let Some((domain, (values, table))) = values else { return plain };
        let mut out = vec![domain as u8];
        validity::write(valid.as_ref(), search, &mut out);
        if out.len() + values.len() >= plain.len() - plain.len() / MIN_SAVING {
            return plain;
        }
        put_bytes(&mut out, &values);
        EncodedColumn { table, ..EncodedColumn::new(Encoding::of(&values), out) }
    }

    fn values(
        &mut self,
        array: &dyn Array,
        stored: usize,
        search: SearchOptions,
        occasion: Occasion,
    ) -> Option<(ValueKind, Values)> {
        let Occasion { effort, more, share } = occasion;
        if numbers::covers(array.data_type()) {
            let sharing = share.then_some((&mut self.memory.entries, more));
            if let Some(found) = numbers::encode(array, search, sharing) {
                return Some((ValueKind::Numbers, found));
            }
        }
        if let Some(strings) = StringRows::of(array) {
            let means = StringOptions {
                search,
                may_train: effort == SearchEffort::Full,
                may_share: share,
                more_segments: more,
            };
            return Some((ValueKind::Strings, self.memory.encode(&strings, stored, means)?));
        }
        let occasion = Occasion { share: false, ..occasion };
        let values = nested::encode(array, &mut self.children, search, occasion)?;
        Some((ValueKind::Nested, (values, None)))
    }
}

/// The scratch for an array that takes `plain` bytes as it is.
fn working_bound(array: &dyn Array, plain: usize, effort: SearchEffort) -> usize {
    let (data_type, rows, depth) = (array.data_type(), array.len(), effort.depth());
    let narrow = data_type.primitive_width().is_some_and(|width| width <= 8);
    let search = if narrow || *data_type == DataType::Boolean {
        // A shared dictionary is found again from the values.
        ints::scratch_bound(rows.min(ints::parts::PART_LEN), depth)
            + rows.min(ints::parts::PART_LEN) * 16
    } else if let Some(form) = StringLayout::of(data_type) {
        let index = if form == StringLayout::Views { rows * 4 } else { 0 };
        text::scratch_bound(rows, plain.saturating_sub(index), depth, effort == SearchEffort::Full)
    } else if let Some(children) = nested::children(array) {
        // A child's tokens stay while the next is encoded.
        let bound = |child| working_bound(child, EncodedColumn::plain(child).len(), effort);
        let kept = children.len() * size_of::<Encoder>() + plain;
        let children = children.iter().map(|child| bound(child.as_ref()));
        kept * 2 + children.fold(ints::scratch_bound(rows, depth), usize::max)
    } else {
        return RowMask::heap_bytes(rows);
    };
    search + 2 * plain + 4 * RowMask::heap_bytes(rows)
}
