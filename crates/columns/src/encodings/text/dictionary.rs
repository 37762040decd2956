//! Reads a [dictionary](crate::encodings::dictionary) whose entries are strings.

use arrow_buffer::{Buffer, NullBuffer};

use super::decoded::{PADDING, View};
use super::{DecodedStrings, StringRules, open_flat};
use crate::encodings::Encoding;
use crate::encodings::dictionary::DictionaryHeader;
use crate::encodings::ints::{IntList, ReadContext};
use crate::error::Result;
use crate::selection::{Selection, blocks};
use crate::strings::StringLayout;
use crate::wire::Cursor;

pub struct StringDictionaryReader {
    pub codes: IntList,
    /// The number of entries.
    pub len: usize,
    entries: Entries,
}

enum Entries {
    /// Every array read shares the one buffer, so a string is never repeated.
    Views { views: Vec<View>, bytes: Buffer },
    /// One more entry is empty, for null rows.
    Copies(DecodedStrings, StringLayout),
}

impl StringDictionaryReader {
    pub(super) fn open(
        rules: StringRules,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let header = DictionaryHeader::read(rows, context.table, cursor)?;
        let mut text = DecodedStrings { offsets: vec![0], padded: vec![0; PADDING] };
        for (count, bytes) in header.lists() {
            let list = cursor.read_other(bytes, |cursor| {
                let encoding = Encoding::read(cursor)?;
                open_flat(encoding, rules, count, ReadContext::default(), cursor)
            })?;
            text.append(&list.read(&Selection::all(0..count)));
        }
        let (len, codes) = (text.len(), header.codes(rows, context, cursor)?);
        // A `Buffer` keeps its counts and layout on the heap too.
        cursor.count_heap(text.padded.len() + (len + 2) * size_of::<u128>() + 128)?;
        if rules.layout == StringLayout::Views {
            let entries = Entries::Views { views: text.views(), bytes: text.into_bytes() };
            return Ok(Self { codes, len, entries });
        }
        if cursor.is_validating() {
            let length = |code: i64| text.offsets[code as usize + 1] - text.offsets[code as usize];
            let counts = |row| context.valid.is_none_or(|valid| valid.contains(row));
            for rows in blocks(0..rows) {
                let lengths = codes.collect(&Selection::all(rows.clone()), length);
                let copied = rows.zip(lengths).filter(|&(row, _)| counts(row));
                cursor.count_decoded(copied.map(|(_, length)| length as usize).sum())?;
            }
        }
        text.offsets.reserve_exact(1);
        text.offsets.push(text.offsets[len]);
        Ok(Self { codes, len, entries: Entries::Copies(text, rules.layout) })
    }

    /// Arrow's buffers for the selected rows, which have these nulls.
    pub(crate) fn read(&self, selection: &Selection, nulls: Option<&NullBuffer>) -> Vec<Buffer> {
        match &self.entries {
            Entries::Views { views, bytes } => {
                let views = &views[..];
                let views = self.codes.collect(selection, move |code: u32| views[code as usize]);
                vec![View::buffer(views), bytes.clone()]
            }
            Entries::Copies(text, layout) => {
                let mut codes = self.codes.collect(selection, |code: u32| code);
                if let Some(nulls) = nulls.filter(|_| !matches!(layout, StringLayout::Fixed(_))) {
                    (!nulls.inner()).set_indices().for_each(|row| codes[row] = self.len as u32);
                }
                text.gather(&codes).into_buffers(*layout)
            }
        }
    }

    /// Arrow's buffers for the entries.
    pub fn entries(&self) -> Vec<Buffer> {
        match &self.entries {
            Entries::Views { views, bytes } => vec![View::buffer(views.clone()), bytes.clone()],
            Entries::Copies(text, layout) => {
                let offsets = text.offsets[..=self.len].to_vec();
                DecodedStrings { offsets, padded: text.padded.clone() }.into_buffers(*layout)
            }
        }
    }
}
