//! Each distinct value once, and a code for each row. Numbers and strings differ only in how the
//! entries are stored.
//!
//! ```text
//! count     entries in the column's shared table: 0 if it is not used, and at most 65,536
//! count     entries here, which follow those; no more than the rows
//! run       the entries here: ints or strings; empty if there are none
//! ints      for each row, the position of its entry
//! ```

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash};

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Encoding;
use super::ints::sample::entropy;
use super::ints::{self, EncodedInts, IntList, ReadContext, SearchOptions};
use super::mask::RowMask;
use crate::error::Result;
use crate::wire::{Cursor, Trust, corrupt, ensure, put_bytes, put_count, put_length_prefixed};

pub const MAX_SHARED_ENTRIES: usize = 1 << 16;

/// The rows of a column, of which some become entries.
pub trait EntrySource {
    /// Bytes that are equal only for equal values.
    fn key(&self, row: u32) -> &[u8];

    /// The values of at least one row, as a list of entries.
    fn encode(&self, rows: &[u32]) -> Vec<u8>;
}

/// The distinct values of a column.
pub struct DistinctValues {
    /// For each code, a row that has its value.
    pub rows: Vec<u32>,
    pub codes: Vec<i64>,
}

impl DistinctValues {
    /// `None` if over `most` values differ. A row outside `valid` takes a neighbour's code.
    pub fn of<T: Copy + Hash + Eq>(
        len: usize,
        most: usize,
        valid: Option<&RowMask>,
        value: impl Fn(usize) -> T,
    ) -> Option<Self> {
        let hasher = RandomState::default();
        // A table that is nearly empty seldom needs a second look.
        let mut table = HashTable::<(T, u32)>::with_capacity(most.min(200));
        let (mut rows, mut codes) = (Vec::<u32>::new(), vec![0; len]);
        for (row, code) in codes.iter_mut().enumerate() {
            if valid.is_some_and(|valid| !valid.contains(row)) {
                continue;
            }
            let wanted = value(row);
            let hash = hasher.hash_one(wanted);
            if let Some(&(_, known)) = table.find(hash, |entry| entry.0 == wanted) {
                *code = known.into();
            } else if rows.len() < most {
                *code = rows.len() as i64;
                table.insert_unique(hash, (wanted, rows.len() as u32), |it| hasher.hash_one(it.0));
                rows.push(row as u32);
            } else {
                return None;
            }
        }
        if let Some(valid) = valid {
            valid.fill_outside(&mut codes);
        }
        if rows.is_empty() {
            rows.push(0);
        }
        Some(Self { rows, codes })
    }

    /// Puts the entries in the order of a key, made from each one's code and row.
    pub fn sort_by_key<K: Ord>(&mut self, key: impl Fn(usize, u32) -> K) {
        let mut order: Vec<u32> = (0..self.rows.len() as u32).collect();
        order.sort_unstable_by_key(|&code| key(code as usize, self.rows[code as usize]));
        let mut renamed = vec![0; order.len()];
        order.iter().zip(0u32..).for_each(|(&old, new)| renamed[old as usize] = new);
        self.codes.iter_mut().for_each(|code| *code = renamed[*code as usize].into());
        self.rows = order.iter().map(|&old| self.rows[old as usize]).collect();
    }

    /// The same with common values first, if they are so uneven that codes might take under `bytes`.
    fn common_first(&self, valid: Option<&RowMask>, bytes: usize) -> Option<Self> {
        if self.rows.len() <= 2 {
            return None;
        }
        let mut counts = vec![0u32; self.rows.len()];
        let mut count = |row: usize| counts[self.codes[row] as usize] += 1;
        match valid {
            Some(valid) => valid.for_each(true, 0..valid.len(), count),
            None => (0..self.codes.len()).for_each(&mut count),
        }
        let bits = entropy(counts.iter().map(|&count| count as usize)) * 1.15 + 0.6;
        let rows = valid.map_or(self.codes.len(), RowMask::count);
        (bits * (rows as f64) < bytes as f64 * 8.).then(|| {
            let mut common = Self { rows: self.rows.clone(), codes: self.codes.clone() };
            // Rare entries keep their order, in which they are smaller.
            let rank = |count: u32| if count > 8 { count } else { (count | 1).ilog2() };
            common.sort_by_key(|code, _| (Reverse(rank(counts[code])), code));
            common
        })
    }
}

/// A dictionary with all of its entries, both as found and as encoded.
pub struct Dictionary {
    pub distinct: DistinctValues,
    pub entries: Vec<u8>,
    pub codes: EncodedInts,
}

pub fn encode_codes(codes: Vec<i64>, search: SearchOptions) -> EncodedInts {
    ints::encode(codes, search.for_layer().without(Encoding::Dictionary).without(Encoding::Divisor))
}

impl Dictionary {
    /// Keeps the order of the entries, unless putting common ones first makes the whole smaller.
    pub fn new(distinct: DistinctValues, source: &dyn EntrySource, search: SearchOptions) -> Self {
        let codes = encode_codes(distinct.codes.clone(), search);
        if let Some(common) = distinct.common_first(search.valid, codes.bytes.len()) {
            let shorter = encode_codes(common.codes.clone(), search);
            if shorter.cost() < codes.cost() {
                let [reordered, entries] = [&common, &distinct].map(|it| source.encode(&it.rows));
                return if reordered.len() + shorter.cost() < entries.len() + codes.cost() {
                    Self { distinct: common, entries: reordered, codes: shorter }
                } else {
                    Self { distinct, entries, codes }
                };
            }
        }
        Self { entries: source.encode(&distinct.rows), distinct, codes }
    }

    pub fn write(&self) -> Vec<u8> {
        write(0, self.distinct.rows.len(), &self.entries, &self.codes.bytes)
    }
}

pub fn write(shared: usize, own: usize, entries: &[u8], codes: &[u8]) -> Vec<u8> {
    let mut out = Encoding::Dictionary.start();
    put_count(&mut out, shared);
    put_count(&mut out, own);
    put_length_prefixed(&mut out, entries);
    put_bytes(&mut out, codes);
    out
}

/// All that comes before the codes.
pub struct DictionaryHeader {
    /// The shared entries and then the piece's own, each with their count.
    lists: [(usize, Bytes); 2],
}

impl DictionaryHeader {
    pub(crate) fn read(rows: usize, table: Option<&Bytes>, cursor: &mut Cursor) -> Result<Self> {
        let (shared, own, entries) = (cursor.count()?, cursor.count()?, cursor.length_prefixed()?);
        ensure(shared <= MAX_SHARED_ENTRIES && own <= rows, "its dictionary has too many entries")?;
        ensure(shared + own > 0, "its dictionary is empty")?;
        let table = match table {
            _ if shared == 0 => Bytes::new(),
            Some(table) => table.clone(),
            None => return Err(corrupt("its shared table is missing")),
        };
        Ok(Self { lists: [(shared, table), (own, entries)] })
    }

    /// The bytes of the entries in what [`Dictionary::write`] gave.
    pub fn entry_bytes(written: &[u8]) -> usize {
        let start = Bytes::copy_from_slice(&written[1..written.len().min(32)]);
        let mut cursor = Cursor::new(&start, Trust::Known);
        (0..3).filter_map(|_| cursor.count().ok()).last().unwrap_or(0)
    }

    /// The lists of entries that are not empty.
    pub fn lists(&self) -> impl Iterator<Item = (usize, &Bytes)> {
        self.lists.iter().filter(|(count, _)| *count > 0).map(|(count, bytes)| (*count, bytes))
    }

    /// Opens the codes that follow.
    pub(crate) fn codes(
        &self,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<IntList> {
        let codes = ints::open(rows, ReadContext { table: None, ..context }, cursor)?;
        let entries = self.lists().map(|(count, _)| count).sum();
        let known = !cursor.is_validating() || codes.all_below(rows, entries);
        ensure(known, "a code is outside its dictionary").map(|()| codes)
    }
}
