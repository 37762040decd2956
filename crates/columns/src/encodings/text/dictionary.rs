//! Reads a [dictionary](crate::encodings::dictionary) whose entries are strings. That module has
//! the layout, and [`encoder`](super::encoder) decides when one is used.
//!
//! Opening decodes all the entries. What a read then does depends on the Arrow type:
//!
//! - For a view type it copies each row's 16-byte view. Every array that is read shares one buffer
//!   of the entries' text.
//! - For any other type it copies each row's text, since offsets cannot share bytes.
//!
//! A filter takes the [entries](StringDictionaryReader::entries) as an array, tests each once, and
//! then compares only the codes.

use arrow_buffer::{Buffer, NullBuffer};
use bytemuck::Zeroable;

use super::decoded::View;
use super::short_strings::ShortStrings;
use super::{DecodedStrings, StringRules, open_flat};
use crate::encodings::Encoding;
use crate::encodings::dictionary::DictionaryHeader;
use crate::encodings::ints::{IntList, ReadContext};
use crate::error::Result;
use crate::selection::{Selection, blocks};
use crate::strings::StringLayout;
use crate::wire::Cursor;

/// An allowance for the reference counts and layout that an Arrow `Buffer` keeps on the heap.
const BUFFER_HANDLE_BYTES: usize = 128;

/// Up to so many views are padded to a power of two. A code can then be masked, which is nearly twice as fast as
/// checking it.
const MAX_PADDED_VIEWS: usize = 256;

/// An open dictionary of strings.
pub struct StringDictionaryReader {
    /// The code of each row.
    pub codes: IntList,
    /// The number of entries.
    pub len: usize,
    entries: DecodedEntries,
}

/// The entries, in the form from which the column's type is quickest to build.
enum DecodedEntries {
    /// A view of each entry, perhaps [with padding](MAX_PADDED_VIEWS), and the buffer that the views point into.
    Views { views: Vec<View>, bytes: Buffer },
    /// The entries' text, to be copied for each row. An extra, empty entry at the end is for null
    /// rows.
    Copies(DecodedStrings, StringLayout),
    /// The same for entries that are all short.
    ShortCopies(ShortStrings, StringLayout),
}

impl StringDictionaryReader {
    /// Opens a dictionary of `rows` rows, whose id has already been read, and decodes its entries.
    pub(super) fn open(
        rules: StringRules,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let header = DictionaryHeader::read(rows, context.table, cursor)?;
        let mut text = DecodedStrings::default();
        for (count, bytes) in header.lists() {
            let list = cursor.read_other(bytes, |cursor| {
                let encoding = Encoding::read(cursor)?;
                open_flat(encoding, rules, count, ReadContext::default(), cursor)
            })?;
            text.append(&list.read(&Selection::all(0..count)));
        }
        let len = text.len();
        let codes = header.codes(rows, context, cursor)?;
        let slots = if len <= MAX_PADDED_VIEWS { len.next_power_of_two() } else { len };
        // A view for each entry is also more than its offset would take.
        let index_bytes = (slots + 2) * size_of::<View>();
        cursor.count_heap(text.padded.len() + index_bytes + BUFFER_HANDLE_BYTES)?;
        if rules.layout == StringLayout::Views {
            let mut views = text.views();
            views.reserve_exact(slots - len);
            views.resize(slots, View::zeroed());
            let entries = DecodedEntries::Views { views, bytes: text.into_bytes() };
            return Ok(Self { codes, len, entries });
        }
        // Each row gets a copy of its entry, so a small crafted dictionary could decode to
        // gigabytes. Count all that a read of every row would copy.
        if cursor.is_validating() {
            let length = |code: i64| text.offsets[code as usize + 1] - text.offsets[code as usize];
            let is_valid = |row| context.valid.is_none_or(|valid| valid.contains(row));
            for rows in blocks(0..rows) {
                let lengths = codes.collect(&Selection::all(rows.clone()), length);
                let copied = rows.zip(lengths).filter(|&(row, _)| is_valid(row));
                cursor.count_decoded(copied.map(|(_, length)| length as usize).sum())?;
            }
        }
        // Add the empty entry for null rows.
        text.offsets.reserve_exact(1);
        text.offsets.push(text.offsets[len]);
        let entries = match ShortStrings::of(&text) {
            Some(short) => DecodedEntries::ShortCopies(short, rules.layout),
            None => DecodedEntries::Copies(text, rules.layout),
        };
        Ok(Self { codes, len, entries })
    }

    /// Returns Arrow's buffers for the selected rows. `nulls` has a bit for each of those rows.
    pub(crate) fn read(&self, selection: &Selection, nulls: Option<&NullBuffer>) -> Vec<Buffer> {
        match &self.entries {
            DecodedEntries::Views { views, bytes } => {
                let views = if self.len <= MAX_PADDED_VIEWS {
                    // Slicing shows the compiler that there are views, so that a masked code needs no bounds check.
                    let mask = views.len() - 1;
                    let views = &views[..=mask];
                    let view = move |code: u16| views[usize::from(code) & (views.len() - 1)];
                    self.codes.collect(selection, view)
                } else {
                    let views = &views[..];
                    self.codes.collect(selection, move |code: u32| views[code as usize])
                };
                vec![View::buffer(views), bytes.clone()]
            }
            DecodedEntries::Copies(text, layout) => {
                text.gather(&self.codes_to_copy(selection, nulls, *layout)).into_buffers(*layout)
            }
            DecodedEntries::ShortCopies(text, layout) => {
                text.gather(&self.codes_to_copy(selection, nulls, *layout)).into_buffers(*layout)
            }
        }
    }

    fn codes_to_copy(
        &self,
        selection: &Selection,
        nulls: Option<&NullBuffer>,
        layout: StringLayout,
    ) -> Vec<u32> {
        let mut codes = self.codes.collect(selection, |code: u32| code);
        // A null row has a neighbour's code. Point it at the empty entry, so that no text
        // is copied for it, unless the type needs a fixed width for every row.
        if let Some(nulls) = nulls.filter(|_| !matches!(layout, StringLayout::Fixed(_))) {
            (!nulls.inner()).set_indices().for_each(|row| codes[row] = self.len as u32);
        }
        codes
    }

    /// Returns Arrow's buffers for an array of the entries, in the order of their codes.
    pub fn entries(&self) -> Vec<Buffer> {
        match &self.entries {
            DecodedEntries::Views { views, bytes } => {
                vec![View::buffer(views[..self.len].to_vec()), bytes.clone()]
            }
            DecodedEntries::Copies(text, layout) => {
                let offsets = text.offsets[..=self.len].to_vec();
                DecodedStrings { offsets, padded: text.padded.clone() }.into_buffers(*layout)
            }
            DecodedEntries::ShortCopies(text, layout) => {
                text.gather(&Vec::from_iter(0..self.len as u32)).into_buffers(*layout)
            }
        }
    }
}
