//! Shares a dictionary's entries between the segments of one column.
//!
//! A column of city names has much the same dictionary in every segment. So the entries of one
//! segment become a *shared table*, which is stored once, in a chunk of its own, and which later
//! segments refer to. A table never changes. For each segment, [`DictionarySharing::write`] does
//! this:
//!
//! 1. If there is a table, it encodes the segment against it. Values that the table lacks go in a
//!    short list of the segment's own. The result is used if it is smaller than a dictionary that
//!    stands alone.
//! 2. It adds what the missing values cost to the table's `missed_bytes`. Once that is as much as
//!    the table itself took, the data has drifted, and the table is dropped.
//! 3. If there is no table, this segment's entries become the next one. But if the last table was
//!    never reused, a few segments go without first, since the column does not seem to repeat.
//!
//! The bytes are those of [`dictionary`], and so is the reader.

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use bytes::Bytes;

use super::Encoding;
use super::dictionary::{self, Dictionary, EntrySource, MAX_SHARED_ENTRIES};
use super::ints::SearchOptions;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::format::ValueKind;
use crate::numbers::fixed_width_bytes;
use crate::staging::Interner;
use crate::wire::{Cursor, Trust, ensure};

/// The least size of entries that are worth sharing. Smaller ones do not repay a chunk of their
/// own.
pub const MIN_TABLE_BYTES: usize = 1 << 10;

/// An allowance for the reference count that `Bytes` keeps on the heap beside a table.
pub const TABLE_HANDLE_BYTES: usize = 64;

/// How many segments go without a table, after one that no later segment could use.
const BACKOFF_SEGMENTS: u8 = 7;

/// A segment is tried against a table only if the table has more than one in this many of its
/// distinct values.
const MIN_OVERLAP_DIVISOR: usize = 8;

/// What one column's encoder remembers of its dictionaries from segment to segment.
#[derive(Default)]
pub struct DictionarySharing {
    table: Option<Box<SharedTable>>,
    /// How many more segments to encode before making another table.
    segments_to_skip: u8,
}

/// The current shared table, and how well it has served.
struct SharedTable {
    /// The entries, encoded as a list of ints or of strings.
    bytes: Bytes,
    /// Finds an entry's code from its [`EntrySource::key`].
    keys: Interner,
    state: EntriesState,
}

/// What is known of a shared table of entries besides its bytes.
#[derive(Clone, Copy)]
pub struct EntriesState {
    /// The number of entries.
    len: usize,
    /// What later segments have spent on entries because this table lacked them.
    missed_bytes: usize,
    /// Whether any later segment has used it.
    was_reused: bool,
}

impl DictionarySharing {
    /// Encodes one segment's dictionary, and returns it with the shared table that it refers to, if
    /// any.
    ///
    /// `standalone` is the segment's dictionary with all of its own entries. A table is made or
    /// replaced only if `more_segments` may follow.
    pub fn write(
        &mut self,
        standalone: &Dictionary,
        source: &dyn EntrySource,
        search: SearchOptions,
        more_segments: bool,
    ) -> (Vec<u8>, Option<Bytes>) {
        if let Some(table) = &mut self.table {
            let with_table = table.write(standalone, source, search);
            table.state.was_reused |= with_table.is_some();
            if !more_segments || table.state.missed_bytes < table.bytes.len() {
                let shared = with_table.map(|bytes| (bytes, Some(table.bytes.clone())));
                return shared.unwrap_or_else(|| (standalone.write(), None));
            }
            // The data has drifted from the table.
            self.segments_to_skip = if table.state.was_reused { 0 } else { BACKOFF_SEGMENTS };
            self.table = None;
        }
        if self.segments_to_skip > 0 {
            self.segments_to_skip -= 1;
        } else if more_segments && let Some(table) = SharedTable::new(standalone, source) {
            let table = self.table.insert(Box::new(table));
            // All the entries are in the new table, under the codes that the rows already have.
            return (
                dictionary::write(table.state.len, 0, &[], &standalone.codes.bytes),
                Some(table.bytes.clone()),
            );
        }
        (standalone.write(), None)
    }

    /// Returns the state of the current table, if that has these very bytes.
    pub fn state_of(&self, bytes: &Bytes) -> Option<EntriesState> {
        Some(self.table.as_ref().filter(|table| table.bytes.as_ptr() == bytes.as_ptr())?.state)
    }

    /// Makes a table that was stored earlier the current one.
    pub fn restore(&mut self, bytes: Bytes, state: EntriesState) -> Result<()> {
        let encoding = Encoding::read(&mut Cursor::new(&bytes, Trust::Unknown))?;
        let (kind, data_type) = match encoding {
            Encoding::OnPair | Encoding::PackedLengths | Encoding::Template | Encoding::Zstd => {
                (ValueKind::Strings, DataType::Binary)
            }
            _ => (ValueKind::Numbers, DataType::Int64),
        };
        // With this header the entries are a column that has no nulls.
        let column = Bytes::from([&[kind as u8, 0], &bytes[..]].concat()).into();
        let decoder = Decoder::open_as(&data_type, state.len, &column, Trust::Unknown)?;
        let entries = decoder.read(0..state.len)?;
        let mut keys = Interner::default();
        for code in 0..state.len {
            let key = match entries.as_binary_opt::<i32>() {
                Some(strings) => strings.value(code),
                None => &fixed_width_bytes(&entries).as_chunks::<{ size_of::<i64>() }>().0[code],
            };
            ensure(keys.intern(key)? == code, "its table repeats an entry")?;
        }
        self.table = Some(Box::new(SharedTable { bytes, keys, state }));
        Ok(())
    }

    /// Returns whether there is a table that the next segment could use.
    pub fn has_table(&self) -> bool {
        self.table.is_some()
    }

    /// Returns the heap that is kept between segments.
    pub fn heap_bytes(&self) -> usize {
        let heap = |table: &SharedTable| {
            size_of::<SharedTable>() + table.bytes.len() + table.keys.heap_bytes()
        };
        self.table.as_deref().map_or(0, |table| heap(table) + TABLE_HANDLE_BYTES)
    }
}

impl SharedTable {
    /// Makes a table of the entries of `standalone`, or `None` if they are too small or too many.
    fn new(standalone: &Dictionary, source: &dyn EntrySource) -> Option<Self> {
        let rows = &standalone.distinct.rows;
        if standalone.entries.len() < MIN_TABLE_BYTES || rows.len() > MAX_SHARED_ENTRIES {
            return None;
        }
        let mut keys = Interner::default();
        for (code, &row) in rows.iter().enumerate() {
            // Two string views can differ and still have equal text, so a dictionary that was found
            // by comparing views can repeat an entry. The interner could not give such entries
            // their codes, so they make no table.
            keys.intern(source.key(row)).ok().filter(|&id| id == code)?;
        }
        let bytes = Bytes::copy_from_slice(&standalone.entries);
        let state = EntriesState { len: rows.len(), missed_bytes: 0, was_reused: false };
        Some(Self { bytes, keys, state })
    }

    /// Encodes the rows of `standalone` with this table's codes, or returns `None` unless that is
    /// smaller. Either way, adds to `missed_bytes`.
    fn write(
        &mut self,
        standalone: &Dictionary,
        source: &dyn EntrySource,
        search: SearchOptions,
    ) -> Option<Vec<u8>> {
        // Values that the table lacks get the codes that follow the table's own.
        let mut missing_rows = Vec::new();
        let table_code = |&row: &u32| {
            self.keys.find(source.key(row)).unwrap_or_else(|| {
                missing_rows.push(row);
                self.state.len + missing_rows.len() - 1
            })
        };
        let new_codes: Vec<usize> = standalone.distinct.rows.iter().map(table_code).collect();
        if missing_rows.len() < new_codes.len() - new_codes.len() / MIN_OVERLAP_DIVISOR {
            let entries =
                if missing_rows.is_empty() { Vec::new() } else { source.encode(&missing_rows) };
            let codes =
                standalone.distinct.codes.iter().map(|&code| new_codes[code as usize] as i64);
            let codes = dictionary::encode_codes(Vec::from_iter(codes), search);
            let saved = (standalone.entries.len() + standalone.codes.cost())
                .saturating_sub(entries.len() + codes.cost());
            if saved > 0 {
                // A new table would lack some of the next segment's values too. So missing entries
                // count only in proportion to their share of this segment's values.
                self.state.missed_bytes += entries.len() * missing_rows.len() / new_codes.len();
                return Some(dictionary::write(
                    self.state.len,
                    missing_rows.len(),
                    &entries,
                    &codes.bytes,
                ));
            }
        }
        self.state.missed_bytes += standalone.entries.len();
        None
    }
}
