//! Encodes one column of each segment.
//!
//! 1. The column's type picks a family of encodings: [`numbers`] if its values fit in an `i64`,
//!    strings if they are text, binary or wider, and [`nested`] if it has children.
//! 2. That family searches for its best encoding of the values.
//! 3. The nulls are encoded apart from the values.
//! 4. If the result is not clearly smaller than Arrow's own buffers, or no family covers the type,
//!    the column stays plain.
//!
//! An encoder lives as long as its writer. What it learns from one segment, such as a dictionary or
//! trained tokens, it can use again for the next.

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use bytes::Bytes;

use super::encodings::ints::{self, SearchOptions};
use super::encodings::sharing::EntriesState;
use super::encodings::text::{self, StringOptions};
use super::encodings::{Encoding, mask::RowMask, validity};
use super::format::{EncodedColumn, ValueKind};
use super::strings::{StringLayout, StringRows};
use super::wire::{MAX_DECODED, put_bytes};
use super::{nested, numbers};
use crate::error::Result;

/// An encoding must save one byte in this many, to be worth giving up reads without a copy.
const MIN_SAVING: usize = 16;

/// A column whose plain form is larger than this stays plain. The margin keeps what is encoded
/// within the limit that validation sets on decoding.
const MAX_ENCODED_INPUT: usize = MAX_DECODED / 2;

/// How many times its plain size a child takes once it is encoded: once for its bytes, and up to
/// twice for the tokens that are kept for the next segment.
const FINISHED_CHILD_COPIES: usize = 3;

/// Encoded values, and the shared table that they refer to.
type EncodedValues = (Vec<u8>, Option<Bytes>);

/// How hard an [`Encoder`] searches. More effort takes more scratch memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SearchEffort {
    /// Try every encoding, nested several deep.
    Full,
    /// Nest at most one encoding within another, train no tokens, and share no tables.
    Light,
}

impl SearchEffort {
    /// How many levels of encodings the search may put within the outermost.
    pub(super) fn depth(self) -> u8 {
        if self == Self::Full { 4 } else { 1 }
    }
}

/// How to encode one array, which is a whole column or a child of one.
#[derive(Clone, Copy)]
pub(super) struct EncodeOptions {
    pub(super) effort: SearchEffort,
    /// Whether more segments may follow, so that what is learnt from this one is worth keeping.
    pub(super) more_segments: bool,
    /// Whether the array may have a shared table. A column has at most one, so a child may not.
    pub(super) may_share: bool,
}

/// All that an [`Encoder`] knows of a shared table besides its bytes, from [`Encoder::state_of`].
#[derive(Clone, Copy)]
pub struct TableState {
    kind: TableKind,
    /// The heap that the encoder kept.
    heap_bytes: usize,
}

#[derive(Clone, Copy)]
enum TableKind {
    Entries(EntriesState),
    Tokens { codes_per_byte: f64 },
}

impl TableState {
    /// An upper bound on the heap that the table's bytes and [`Encoder::restore`] take together.
    pub fn restoring_bound(&self) -> usize {
        /// The entries are decoded before they are indexed, and an index is copied as it grows.
        const COPIES: usize = 4;
        /// A reader of tokens, or the scratch to build their matcher.
        const FIXED_BYTES: usize = 512 << 10;

        COPIES * self.heap_bytes + FIXED_BYTES
    }
}

/// Encodes one column, segment after segment. Make one for each column with `default`.
#[derive(Default)]
pub struct Encoder {
    /// The dictionary entries and tokens that are kept from earlier segments.
    learnt: text::StringEncoder,
    /// One for each child of a nested type.
    children: Vec<Encoder>,
}

impl Encoder {
    /// An upper bound on the heap that [`encode`](Self::encode) adds while it runs, its result
    /// included.
    pub fn scratch_bound(array: &dyn Array, effort: SearchEffort) -> usize {
        let headers = EncodedColumn::plain_scratch_bound(array);
        let plain = EncodedColumn::plain(array).len();
        if plain > MAX_ENCODED_INPUT {
            headers
        } else {
            headers + working_bound(array, plain, effort)
        }
    }

    /// The heap that is kept between segments. To free it, replace the encoder with a new one,
    /// which is safe at any time.
    pub fn heap_bytes(&self) -> usize {
        let children = self.children.iter().map(Self::heap_bytes).sum::<usize>();
        self.learnt.heap_bytes() + self.children.capacity() * size_of::<Self>() + children
    }

    /// What it takes to [`restore`](Self::restore) a shared table that this encoder has given. `None` if
    /// the encoder no longer keeps that table.
    pub fn state_of(&self, table: &Bytes) -> Option<TableState> {
        let tokens = self.learnt.tokens.codes_per_byte_of(table);
        let tokens = tokens.map(|codes_per_byte| TableKind::Tokens { codes_per_byte });
        let kind = self.learnt.entries.state_of(table).map(TableKind::Entries).or(tokens)?;
        Some(TableState { kind, heap_bytes: self.learnt.heap_bytes() })
    }

    /// Takes up a shared table of an earlier encoder of this column, and goes on as that one would
    /// have. A segment that uses the table gives these very bytes.
    ///
    /// # Errors
    ///
    /// [`Corrupt`](crate::ErrorKind::Corrupt) if the bytes are not a table that suits `state`.
    pub fn restore(&mut self, table: Bytes, state: TableState) -> Result<()> {
        match state.kind {
            TableKind::Entries(state) => self.learnt.entries.restore(table, state),
            TableKind::Tokens { codes_per_byte } => {
                self.learnt.tokens.restore(table, codes_per_byte)
            }
        }
    }

    /// Encodes the column's next segment, or leaves it plain if encoding would save little.
    ///
    /// Every array must have the same type. `more_segments` says whether another may follow. Only
    /// then is it worth starting a table for them to share.
    pub fn encode(
        &mut self,
        array: &dyn Array,
        effort: SearchEffort,
        more_segments: bool,
    ) -> EncodedColumn {
        self.encode_array(
            array,
            EncodeOptions { effort, more_segments, may_share: effort == SearchEffort::Full },
        )
    }

    /// Encodes a whole column, or a child of one.
    pub(super) fn encode_array(
        &mut self,
        array: &dyn Array,
        options: EncodeOptions,
    ) -> EncodedColumn {
        let plain = EncodedColumn::plain(array);
        if array.is_empty() || plain.len() > MAX_ENCODED_INPUT {
            return plain;
        }
        let valid = validity::of(array);
        let search = SearchOptions::new(options.effort.depth());
        let values = self.values(array, plain.len(), search.with_valid(valid.as_ref()), options);
        let Some((kind, (values, table))) = values else { return plain };
        let mut out = vec![kind as u8];
        validity::write(valid.as_ref(), search, &mut out);
        if out.len() + values.len() >= plain.len() - plain.len() / MIN_SAVING {
            return plain;
        }
        put_bytes(&mut out, &values);
        EncodedColumn { table, ..EncodedColumn::new(Encoding::of(&values), out) }
    }

    /// Encodes the array's values with the family that suits its type. `None` if there is none, or
    /// it finds no encoding. `plain_bytes` is the size to beat.
    fn values(
        &mut self,
        array: &dyn Array,
        plain_bytes: usize,
        search: SearchOptions,
        options: EncodeOptions,
    ) -> Option<(ValueKind, EncodedValues)> {
        let EncodeOptions { effort, more_segments, may_share } = options;
        if numbers::covers(array.data_type()) {
            let sharing = may_share.then_some((&mut self.learnt.entries, more_segments));
            if let Some(found) = numbers::encode(array, search, sharing) {
                return Some((ValueKind::Numbers, found));
            }
        }
        // Decimals that turned out too large for an `i64` come here too, as strings of one width.
        if let Some(strings) = StringRows::of(array) {
            let string_options = StringOptions {
                search,
                may_train: effort == SearchEffort::Full,
                may_share,
                more_segments,
            };
            return Some((
                ValueKind::Strings,
                self.learnt.encode(&strings, plain_bytes, string_options)?,
            ));
        }
        let options = EncodeOptions { may_share: false, ..options };
        let values = nested::encode(array, &mut self.children, search, options)?;
        Some((ValueKind::Nested, (values, None)))
    }
}

/// An upper bound on the heap that encoding takes, for an array of `plain` bytes as Arrow has it.
fn working_bound(array: &dyn Array, plain: usize, effort: SearchEffort) -> usize {
    let data_type = array.data_type();
    let rows = array.len();
    let depth = effort.depth();
    let narrow = data_type.primitive_width().is_some_and(|width| width <= 8);
    let values = if narrow || *data_type == DataType::Boolean {
        // A long column is encoded a part at a time. To share a dictionary, it is built a second
        // time from the values.
        let part_rows = rows.min(ints::parts::PART_LEN);
        ints::scratch_bound(part_rows, depth) + part_rows * 16 + 2 * plain
    } else if StringLayout::of(data_type).is_some() {
        text::scratch_bound(rows, plain, depth, effort == SearchEffort::Full)
    } else if let Some(children) = nested::children(array) {
        // Children are encoded one at a time, so only the largest search counts, beside what the
        // rest of the array has left behind.
        let with_child = |child: &ArrayRef| {
            let child_plain = EncodedColumn::plain(child).len();
            let others = plain.saturating_sub(child_plain);
            working_bound(child, child_plain, effort) + FINISHED_CHILD_COPIES * others
        };
        let with_lengths_or_keys = ints::scratch_bound(rows, depth) + FINISHED_CHILD_COPIES * plain;
        // To join the children copies them, into a vector that may move as it grows.
        let joining = (FINISHED_CHILD_COPIES + 2) * plain;
        let steps = children.iter().map(with_child).chain([with_lengths_or_keys]);
        children.len() * size_of::<Encoder>() + steps.fold(joining, usize::max)
    } else {
        // The type stays plain, which is found out after its nulls have been gathered.
        return RowMask::heap_bytes(rows);
    };
    values + 4 * RowMask::heap_bytes(rows)
}
