//! A dictionary's entries, kept from one segment for those that follow.
//!
//! A shared table never changes. A later segment uses it if that is smaller than a dictionary of
//! its own, and lists beside it the entries that it lacks. Once those have cost as much as the table
//! did, the data has drifted, and the next dictionary becomes the table.

use bytes::Bytes;

use super::dictionary::{self, Dictionary, EntrySource, MAX_SHARED_ENTRIES};
use super::ints::SearchOptions;
use crate::staging::Interner;

/// Smaller entries do not repay a chunk of their own.
pub const MIN_TABLE_BYTES: usize = 1 << 10;

/// The segments without a table, after one that no later segment could use.
const REST: u8 = 7;

/// What one column remembers of its dictionaries.
#[derive(Default)]
pub struct DictionarySharing {
    table: Option<Box<Table>>,
    resting: u8,
}

struct Table {
    bytes: Bytes,
    /// Gives each entry's key its code.
    keys: Interner,
    len: usize,
    /// The bytes of the entries that segments have had to list since.
    missed: usize,
    reused: bool,
}

impl DictionarySharing {
    /// Writes the dictionary, and gives the table that it needs, if any. A new table is made only
    /// if `more` segments may follow.
    pub fn write(
        &mut self,
        found: &Dictionary,
        source: &dyn EntrySource,
        search: SearchOptions,
        more: bool,
    ) -> (Vec<u8>, Option<Bytes>) {
        if let Some(table) = &mut self.table {
            let against = table.write(found, source, search);
            table.reused |= against.is_some();
            if !more || table.missed < table.bytes.len() {
                let shared = against.map(|bytes| (bytes, Some(table.bytes.clone())));
                return shared.unwrap_or_else(|| (found.write(), None));
            }
            self.resting = if table.reused { 0 } else { REST };
            self.table = None;
        }
        if self.resting > 0 {
            self.resting -= 1;
        } else if more && let Some(table) = Table::new(found, source) {
            let table = self.table.insert(Box::new(table));
            return (
                dictionary::write(table.len, 0, &[], &found.codes.bytes),
                Some(table.bytes.clone()),
            );
        }
        (found.write(), None)
    }

    pub fn has_table(&self) -> bool {
        self.table.is_some()
    }

    pub fn heap_bytes(&self) -> usize {
        let heap = |table: &Table| size_of::<Table>() + table.bytes.len() + table.keys.heap_bytes();
        self.table.as_deref().map_or(0, |table| heap(table) + 64)
    }
}

impl Table {
    fn new(found: &Dictionary, source: &dyn EntrySource) -> Option<Self> {
        let rows = &found.distinct.rows;
        if found.entries.len() < MIN_TABLE_BYTES || rows.len() > MAX_SHARED_ENTRIES {
            return None;
        }
        let mut keys = Interner::default();
        for (code, &row) in rows.iter().enumerate() {
            // Views can repeat an entry, which a table cannot.
            keys.intern(source.key(row)).ok().filter(|&id| id == code)?;
        }
        let bytes = Bytes::copy_from_slice(&found.entries);
        Some(Self { bytes, keys, len: rows.len(), missed: 0, reused: false })
    }

    /// The rows of `found` with this table's codes, if that is smaller.
    fn write(
        &mut self,
        found: &Dictionary,
        source: &dyn EntrySource,
        search: SearchOptions,
    ) -> Option<Vec<u8>> {
        let mut lacking = Vec::new();
        let rename = |&row: &u32| {
            self.keys.find(source.key(row)).unwrap_or_else(|| {
                lacking.push(row);
                self.len + lacking.len() - 1
            })
        };
        let renamed: Vec<usize> = found.distinct.rows.iter().map(rename).collect();
        if lacking.len() < renamed.len() - renamed.len() / 8 {
            let entries = if lacking.is_empty() { Vec::new() } else { source.encode(&lacking) };
            let codes = found.distinct.codes.iter().map(|&code| renamed[code as usize] as i64);
            let codes = dictionary::encode_codes(codes.collect(), search);
            let saved = (found.entries.len() + found.codes.cost())
                .saturating_sub(entries.len() + codes.cost());
            if saved > 0 {
                // A new table would lack some entries too, so these count for less.
                self.missed += entries.len() * lacking.len() / renamed.len();
                return Some(dictionary::write(self.len, lacking.len(), &entries, &codes.bytes));
            }
        }
        self.missed += found.entries.len();
        None
    }
}
