//! Dictionary encoding: each distinct value once, and a small code for each row.
//!
//! It suits numbers or strings with few distinct values. This module has what the two kinds share.
//! They differ only in how the entries are stored, which is up to an [`EntrySource`], and in their
//! readers: [`ints::dictionary`] and `text::dictionary`.
//!
//! ```text
//! count     entries in the column's shared table: 0 if it is not used, and at most 65,536
//! count     entries stored here, whose codes follow the table's; no more than the rows
//! prefixed  the entries stored here, as ints or strings; empty if there are none
//! ints      the code of each row: the position of its entry
//! ```
//!
//! To encode a list:
//!
//! 1. [`DistinctValues::of`] finds the distinct values with a hash table, and gives up if there are
//!    too many.
//! 2. [`Dictionary::new`] encodes the entries and the codes. If some values are far more common
//!    than others, it also tries giving those the smallest codes.
//! 3. [`Dictionary::write`] writes the result, or [`sharing`](super::sharing) writes it against a
//!    table that several segments use.
//!
//! A filter of any kind is evaluated once for each entry, and then only looks at the codes.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Encoding;
use super::ints::bit_packed::BlockFrames;
use super::ints::sample::entropy;
use super::ints::{self, EncodedInts, IntList, ReadContext, SearchOptions};
use super::mask::RowMask;
use crate::error::Result;
use crate::wire::{Cursor, corrupt, ensure, put_bytes, put_count, put_length_prefixed};

/// The most entries in a shared table. This is a limit of the format.
pub const MAX_SHARED_ENTRIES: usize = 1 << 16;

/// How many distinct values the hash table has room for at first. Most dictionaries are far
/// smaller, and in a nearly empty table a lookup seldom has to probe twice.
const INITIAL_CAPACITY: usize = 200;
/// A full table grows by its own length times this.
const GROWTH_FACTOR: usize = 7;

/// Codes in order of frequency are estimated to take their entropy times this factor, plus the
/// overhead below, in bits a row. Our encodings do not reach the entropy, as an ideal code would.
const ENTROPY_FACTOR: f64 = 1.15;
const ENTROPY_OVERHEAD_BITS: f64 = 0.6;

/// An entry that at most this many rows have is rare, and is only roughly ordered by frequency.
const MAX_RARE_COUNT: u32 = 8;

/// One order of the entries is settled on from excerpts, if its codes promise to cost less than this share of the other's.
const CLEAR_WIN_SHARE: f64 = 0.97;

/// The values of a list, of which a dictionary picks some rows to be its entries.
pub trait EntrySource {
    /// Returns bytes for the value of `row` that are equal exactly when the values are.
    fn key(&self, row: u32) -> &[u8];

    /// Encodes the values of `rows`, of which there is at least one, as a list of entries.
    fn encode(&self, rows: &[u32]) -> Vec<u8>;
}

/// The distinct values of a list, each named by a row that has it, and the code of every row.
pub struct DistinctValues {
    /// For each code, a row that has its value.
    pub rows: Vec<u32>,
    /// The code of each row, which is an index into `rows`.
    pub codes: Vec<i64>,
}

impl DistinctValues {
    /// Finds the distinct values among `len` rows, and numbers them in order of first appearance.
    ///
    /// Returns `None` as soon as there are more than `max_distinct`. A row outside `valid` adds no
    /// value, and takes a neighbour's code.
    pub fn of<T: Copy + Hash + Eq>(
        len: usize,
        max_distinct: usize,
        valid: Option<&RowMask>,
        value: impl Fn(usize) -> T,
    ) -> Option<Self> {
        let hasher = RandomState::default();
        let mut table = HashTable::<(T, u32)>::with_capacity(max_distinct.min(INITIAL_CAPACITY));
        let mut rows = Vec::<u32>::new();
        let mut codes = vec![0; len];
        for (row, code) in codes.iter_mut().enumerate() {
            if valid.is_some_and(|valid| !valid.contains(row)) {
                continue;
            }
            let wanted = value(row);
            let hash = hasher.hash_one(wanted);
            if let Some(&(_, known)) = table.find(hash, |entry| entry.0 == wanted) {
                *code = known.into();
            } else if rows.len() < max_distinct {
                // Growing in a few large steps spares most of the rehashing, and keeps the table sparse.
                if table.len() == table.capacity() {
                    let more = (GROWTH_FACTOR * table.len()).min(max_distinct - table.len());
                    table.reserve(more, |it| hasher.hash_one(it.0));
                }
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
        // Even if every row is null, their code of 0 needs an entry.
        if rows.is_empty() {
            rows.push(0);
        }
        Some(Self { rows, codes })
    }

    /// Reorders the entries by `key`, which is given an entry's code and row, and renumbers the
    /// codes to match.
    pub fn sort_by_key<K: Ord>(&mut self, key: impl Fn(usize, u32) -> K) {
        let (rows, new_codes) = self.order_by_key(key);
        self.codes.iter_mut().for_each(|code| *code = new_codes[*code as usize].into());
        self.rows = rows;
    }

    /// Returns the entries' rows in the order of `key`, and for each present code its place in that order.
    fn order_by_key<K: Ord>(&self, key: impl Fn(usize, u32) -> K) -> (Vec<u32>, Vec<u32>) {
        let keys = self.rows.iter().enumerate().map(|(code, &row)| key(code, row));
        let mut order = Vec::from_iter(keys.zip(0u32..));
        order.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let order = Vec::from_iter(order.into_iter().map(|(_, code)| code));
        let mut new_codes = vec![0; order.len()];
        order.iter().zip(0u32..).for_each(|(&old, new)| new_codes[old as usize] = new);
        (order.iter().map(|&old| self.rows[old as usize]).collect(), new_codes)
    }

    /// Returns a copy in which the most common values have the smallest codes.
    ///
    /// Most rows then have a narrow code, and the exceptions encoding can store the rest apart.
    /// Returns `None` if the frequencies are too even for the codes to get below `bytes`.
    fn with_common_first(&self, valid: Option<&RowMask>, bytes: usize) -> Option<Self> {
        // Two codes take one bit in either order.
        if self.rows.len() <= 2 {
            return None;
        }
        let mut counts = vec![0u32; self.rows.len()];
        let mut count = |row: usize| counts[self.codes[row] as usize] += 1;
        match valid {
            Some(valid) => valid.for_each_inside(0..valid.len(), count),
            None => (0..self.codes.len()).for_each(&mut count),
        }
        let bits = entropy(counts.iter().map(|&count| count as usize)) * ENTROPY_FACTOR
            + ENTROPY_OVERHEAD_BITS;
        let rows = valid.map_or(self.codes.len(), RowMask::count);
        (bits * (rows as f64) < bytes as f64 * 8.).then(|| {
            // Rare entries are ranked only by the logarithm of their count. Most of them then tie
            // and keep their order, in which the entries themselves encode smaller.
            let rank =
                |count: u32| if count > MAX_RARE_COUNT { count } else { (count | 1).ilog2() };
            // The key is the rank, highest first, and then the code. One word sorts faster than a pair.
            let (rows, new_codes) =
                self.order_by_key(|code, _| u64::from(!rank(counts[code])) << 32 | code as u64);
            Self {
                rows,
                codes: self.codes.iter().map(|&code| new_codes[code as usize].into()).collect(),
            }
        })
    }
}

/// One list as a dictionary that has all of its own entries.
pub struct Dictionary {
    pub distinct: DistinctValues,
    /// The entries, encoded.
    pub entries: Vec<u8>,
    /// The codes, encoded.
    pub codes: EncodedInts,
}

/// Encodes the codes of a dictionary. They already number its entries densely, so neither a second
/// dictionary nor a divisor is tried.
pub fn encode_codes<'a>(codes: impl Into<Cow<'a, [i64]>>, search: SearchOptions) -> EncodedInts {
    ints::encode(codes, search_for_codes(search))
}

fn search_for_codes(search: SearchOptions) -> SearchOptions {
    search.for_layer().without(Encoding::Dictionary).without(Encoding::Divisor)
}

impl Dictionary {
    /// Encodes the entries and the codes of `distinct`.
    ///
    /// The entries keep their order, unless putting the common ones first makes the whole smaller.
    pub fn new(distinct: DistinctValues, source: &dyn EntrySource, search: SearchOptions) -> Self {
        let in_order = |distinct: DistinctValues, entries| Self {
            codes: encode_codes(&distinct.codes[..], search),
            distinct,
            entries,
        };
        let entries = source.encode(&distinct.rows);
        let packed_bytes = BlockFrames::of(&distinct.codes).size;
        let Some(common) = distinct.with_common_first(search.valid, packed_bytes) else {
            return in_order(distinct, entries);
        };
        let predict = |it: &DistinctValues| ints::predict_cost(&it.codes, search_for_codes(search));
        if let Some((as_found, reordered)) = predict(&distinct).zip(predict(&common)) {
            if reordered < as_found * CLEAR_WIN_SHARE {
                let common_entries = source.encode(&common.rows);
                if reordered + (common_entries.len() as f64) < as_found + entries.len() as f64 {
                    return in_order(common, common_entries);
                }
            }
            return in_order(distinct, entries);
        }
        let first = in_order(distinct, entries);
        let codes = encode_codes(&common.codes[..], search);
        if codes.cost() >= first.codes.cost() {
            return first;
        }
        let second = Self { entries: source.encode(&common.rows), distinct: common, codes };
        std::cmp::min_by_key(first, second, |it| it.entries.len() + it.codes.cost())
    }

    /// Returns the dictionary's bytes, with no shared table.
    pub fn write(&self) -> Vec<u8> {
        write(0, self.distinct.rows.len(), &self.entries, &self.codes.bytes)
    }
}

/// Lays out a dictionary that uses `shared` entries of a table and `own` entries of its own. Those
/// entries and the `codes` are already encoded.
pub fn write(shared: usize, own: usize, entries: &[u8], codes: &[u8]) -> Vec<u8> {
    let mut out = Encoding::Dictionary.start();
    put_count(&mut out, shared);
    put_count(&mut out, own);
    put_length_prefixed(&mut out, entries);
    put_bytes(&mut out, codes);
    out
}

/// The part of a stored dictionary that comes before its codes.
pub struct DictionaryHeader {
    /// The shared table's entries and then the dictionary's own, each as a count and encoded bytes.
    lists: [(usize, Bytes); 2],
}

impl DictionaryHeader {
    /// Reads the header of a dictionary of `rows` rows. `table` is the column's shared table, if it
    /// has one.
    pub(crate) fn read(rows: usize, table: Option<&Bytes>, cursor: &mut Cursor) -> Result<Self> {
        let shared = cursor.count()?;
        let own = cursor.count()?;
        let entries = cursor.length_prefixed()?;
        ensure(shared <= MAX_SHARED_ENTRIES && own <= rows, "its dictionary has too many entries")?;
        ensure(shared + own > 0, "its dictionary is empty")?;
        let table = match table {
            _ if shared == 0 => Bytes::new(),
            Some(table) => table.clone(),
            None => return Err(corrupt("its shared table is missing")),
        };
        Ok(Self { lists: [(shared, table), (own, entries)] })
    }

    /// Returns the count and the bytes of each list of entries that is not empty, in the order of
    /// their codes.
    pub fn lists(&self) -> impl Iterator<Item = (usize, &Bytes)> {
        self.lists.iter().filter(|(count, _)| *count > 0).map(|(count, bytes)| (*count, bytes))
    }

    /// Opens the codes that follow the header. When validating, checks that each has an entry.
    pub(crate) fn codes(
        &self,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<IntList> {
        // The shared table holds this dictionary's entries, so the codes may not refer to it.
        let codes = ints::open(rows, ReadContext { table: None, ..context }, cursor)?;
        let entries = self.lists().map(|(count, _)| count).sum();
        let known = !cursor.is_validating() || codes.all_below(rows, entries);
        ensure(known, "a code is outside its dictionary").map(|()| codes)
    }
}
