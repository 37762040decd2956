//! Opens a list of strings in any encoding, and validates one that came from outside the process.
//!
//! Arrays are built from decoded strings with no further checks. So validation decodes the strings
//! once, a block at a time, and checks them against the [`StringRules`] of the column's type.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use memchr::memmem::Finder;

use super::decoded::DecodedStrings;
use super::dictionary::StringDictionaryReader;
use super::template::TemplateReader;
use super::without_nulls::WithoutNulls;
use super::zstd::ZstdReader;
use super::{onpair, packed_lengths};
use crate::encodings::Encoding;
use crate::encodings::ints::ReadContext;
use crate::error::Result;
use crate::selection::{Selection, blocks};
use crate::strings::StringLayout;
use crate::wire::{Cursor, corrupt, ensure};

/// An upper bound on the heap of a boxed [`FlatReader`], apart from what it counts itself.
const READER_BYTES: usize = 256;

/// What an Arrow type requires of its strings.
#[derive(Clone, Copy)]
pub(crate) struct StringRules {
    /// How Arrow lays them out, which for a fixed-width type also gives their length.
    pub layout: StringLayout,
    /// Whether each must be UTF-8.
    utf8: bool,
}

impl StringRules {
    /// Returns the rules of `data_type`, or `None` if its values cannot be stored as strings.
    pub fn of(data_type: &DataType) -> Option<Self> {
        let utf8 = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        Some(Self { layout: StringLayout::of(data_type)?, utf8 })
    }

    /// Fails if a string has the wrong width, or should be UTF-8 and is not.
    fn check(self, text: &DecodedStrings) -> Result<()> {
        if let StringLayout::Fixed(width) = self.layout {
            let exact =
                text.offsets.array_windows().all(|[from, to]| (to - from) as usize == width);
            ensure(exact, "a value does not have the width of its type")?;
        }
        let bytes = text.bytes();
        // Checking all the text at once is faster than checking each string, and is enough if no
        // string ends within a character.
        let ends_on_boundaries =
            |it: &str| text.offsets.iter().all(|&end| it.is_char_boundary(end as usize));
        let valid =
            !self.utf8 || bytes.is_ascii() || str::from_utf8(bytes).is_ok_and(ends_on_boundaries);
        ensure(valid, "its text is not UTF-8")
    }
}

/// Reads an encoding that stores every row's string.
pub(crate) trait FlatReader: Send + Sync {
    /// Decodes the selected rows.
    fn read(&self, selection: &Selection) -> DecodedStrings;

    /// The most heap that a read leaves behind for the next.
    fn bytes_kept_between_reads(&self) -> usize {
        0
    }

    /// Opens whatever it has [deferred](Cursor::defer_rest).
    fn finish_opening(&self) {}

    /// The heap that such parts have taken so far.
    fn bytes_opened_late(&self) -> usize {
        0
    }

    /// Finds which of `rows` contain these parts in order, as far as that needs no decoding.
    fn search(&self, _parts: &[Finder], _rows: Range<usize>) -> Option<PartialAnswers> {
        None
    }
}

/// A bit in each for every row. No row has both.
pub(crate) struct PartialAnswers {
    pub passes: BooleanBuffer,
    /// The rows that have to be decoded and tested.
    pub undecided: BooleanBuffer,
}

/// An open list of strings. A dictionary is kept apart, because filters work on its codes.
pub(crate) enum StringReader {
    Flat(Box<dyn FlatReader>),
    Dictionary(StringDictionaryReader),
}

impl StringReader {
    /// Opens the list of `rows` strings at `cursor`. When validating, checks them against `rules`.
    pub fn open(
        rules: StringRules,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        // A null row is empty, unless the type has a fixed width. Then its length counts as stored.
        let valid = context.valid.filter(|_| !matches!(rules.layout, StringLayout::Fixed(_)));
        Ok(match Encoding::read(cursor)? {
            Encoding::Dictionary => {
                Self::Dictionary(StringDictionaryReader::open(rules, rows, context, cursor)?)
            }
            flat => {
                let reader =
                    open_flat(flat, rules, rows, ReadContext { valid, ..context }, cursor)?;
                cursor.count_heap(reader.bytes_kept_between_reads())?;
                Self::Flat(reader)
            }
        })
    }
}

/// Opens a list in the flat `encoding`, whose id has already been read.
pub(super) fn open_flat(
    encoding: Encoding,
    rules: StringRules,
    rows: usize,
    context: ReadContext,
    cursor: &mut Cursor,
) -> Result<Box<dyn FlatReader>> {
    cursor.count_heap(READER_BYTES)?;
    let mut is_known_valid = false;
    let reader: Box<dyn FlatReader> = match encoding {
        Encoding::PackedLengths => {
            Box::new(packed_lengths::PackedLengthsReader::open(rows, context, cursor)?)
        }
        Encoding::OnPair => {
            let reader = onpair::OnPairReader::open(rows, context, cursor)?;
            // Any bytes are valid binary, and ASCII tokens make valid text however they are joined.
            // Either way the strings need not be decoded.
            is_known_valid =
                !matches!(rules.layout, StringLayout::Fixed(_)) && (!rules.utf8 || reader.is_ascii);
            Box::new(reader)
        }
        Encoding::Zstd | Encoding::Template => {
            // For the reader within, and the handles of its buffers.
            cursor.count_heap(2 * READER_BYTES)?;
            let stored_rows = context.valid.map_or(rows, |valid| valid.count());
            let stored: Box<dyn FlatReader> = match encoding {
                Encoding::Zstd => Box::new(ZstdReader::open(stored_rows, cursor)?),
                _ => Box::new(TemplateReader::open(stored_rows, cursor)?),
            };
            match context.valid {
                Some(valid) => Box::new(WithoutNulls { valid: valid.clone(), stored }),
                None => stored,
            }
        }
        _ => return Err(corrupt("its encoding is not one for strings")),
    };
    if cursor.is_validating() && !is_known_valid {
        for rows in blocks(0..rows) {
            rules.check(&reader.read(&Selection::all(rows)))?;
        }
    }
    Ok(reader)
}
