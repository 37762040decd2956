//! Each distinct value once, and a code for each row.
//!
//! ```text
//! count         entries
//! entries       numbers: bit-packed; strings: as in `packed_lengths`
//! bit-packed    for each row, the position of its entry
//! ```

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Plan;
use super::bit_packed::{self, Packing};
use super::packed_lengths::{self, Verbatim};
use crate::arrow::buffer::Buffer;
use crate::column::piece::Encoding;
use crate::column::strings::{Form, MAX_TEXT, Rules, Strings, Text};
use crate::column::wire::{Cursor, corrupt, count_bytes, ensure, put_count};
use crate::error::Result;

/// The widest code for numbers, which keeps their table within the processor's cache.
const MAX_NUMBER_BITS: usize = 14;

/// Entries up to this long are copied in one move of a fixed size.
const SHORT: usize = 32;

/// The first row of each distinct value and a code for every row, unless over `max_entries` differ.
fn search<T: Hash + Eq>(
    rows: usize,
    max_entries: usize,
    value: impl Fn(usize) -> T,
) -> Option<(Vec<u32>, Vec<u32>)> {
    let hasher = RandomState::default();
    let mut table = HashTable::<u32>::with_capacity(max_entries);
    let mut firsts: Vec<u32> = Vec::with_capacity(max_entries);
    let mut codes = Vec::with_capacity(rows);
    for row in 0..rows {
        let wanted = value(row);
        let hash = hasher.hash_one(&wanted);
        let entry = |code: &u32| value(firsts[*code as usize] as usize);
        if let Some(&code) = table.find(hash, |code| entry(code) == wanted) {
            codes.push(code);
        } else if firsts.len() < max_entries {
            let code = firsts.len() as u32;
            table.insert_unique(hash, code, |code| hasher.hash_one(entry(code)));
            firsts.push(row as u32);
            codes.push(code);
        } else {
            return None;
        }
    }
    Some((firsts, codes))
}

/// An entry takes 4 bytes in the list and under 12 in the table, which its value or length replaces.
fn scratch_bound(rows: usize, max_entries: usize) -> usize {
    rows * size_of::<u32>() + max_entries * 16 + 4 * bit_packed::scratch_bound(rows) + 256
}

pub fn number_scratch_bound(rows: usize) -> usize {
    scratch_bound(rows, (rows / 2).min(1 << MAX_NUMBER_BITS))
}

pub fn string_scratch_bound(rows: usize) -> usize {
    scratch_bound(rows, rows)
}

pub struct Dictionary<E> {
    len: usize,
    entries: E,
    codes: Packing<Vec<u32>>,
}

impl<E: Plan> Plan for Dictionary<E> {
    fn encoding(&self) -> Encoding {
        Encoding::Dictionary
    }

    fn size(&self) -> usize {
        count_bytes(self.len) + self.entries.size() + self.codes.size()
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_count(out, self.len);
        self.entries.write(out);
        self.codes.write(out);
    }
}

/// Gives up as soon as there are too many entries to get under `to_beat` bytes.
pub fn plan_numbers(values: &[i64], to_beat: usize) -> Option<impl Plan + use<>> {
    let rows = values.len();
    let entry_bits = (to_beat * 8).div_ceil(rows).max(1);
    let affordable = |code_bits: usize| {
        ((to_beat * 8).saturating_sub(rows * code_bits) / entry_bits).min(1 << code_bits)
    };
    let max_entries = (1..=MAX_NUMBER_BITS).map(affordable).max()?.min(rows / 2);
    let (firsts, codes) = search(rows, max_entries, |row| values[row])?;
    let entries: Vec<i64> = firsts.iter().map(|&row| values[row as usize]).collect();
    Some(Dictionary {
        len: entries.len(),
        entries: Packing::new(entries),
        codes: Packing::new(codes),
    })
}

pub fn plan_strings<'a>(strings: &'a Strings, max_entries: usize) -> Option<impl Plan + 'a> {
    let (firsts, codes) = search(strings.len(), max_entries, |row| strings.get(row))?;
    let entries = firsts.iter().map(|&row| strings.get(row as usize));
    if entries.map(<[u8]>::len).sum::<usize>() > MAX_TEXT {
        return None;
    }
    let len = firsts.len();
    Some(Dictionary {
        len,
        entries: Verbatim::new(strings, Some(firsts)),
        codes: Packing::new(codes),
    })
}

fn entry_count(rows: usize, cursor: &mut Cursor) -> Result<usize> {
    let len = cursor.count()?;
    if len > rows {
        Err(corrupt("its dictionary has more entries than it has rows"))
    } else {
        Ok(len)
    }
}

fn check_codes(codes: &bit_packed::Reader, entries: usize) -> Result<()> {
    ensure(codes.all_below(entries), "a code is outside its dictionary")
}

pub fn validate_strings(rules: Rules, rows: usize, cursor: &mut Cursor) -> Result<()> {
    let len = entry_count(rows, cursor)?;
    let lengths = packed_lengths::Reader::open(len, cursor)?.validate(rules)?;
    let codes = bit_packed::Reader::open(rows, cursor)?;
    check_codes(&codes, len)?;
    let longest = lengths.iter().max().map_or(0, |&length| length as usize);
    // Views share their entries, and short entries cannot add up to too much.
    if rules.form == Form::Views || rules.check_size(longest.saturating_mul(rows)).is_ok() {
        return Ok(());
    }
    rules.check_size(packed_lengths::total(&codes.read(0..rows, |code| lengths[code as usize])))
}

pub struct NumberReader {
    entries: Vec<i64>,
    codes: bit_packed::Reader,
}

impl NumberReader {
    pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Self> {
        let len = entry_count(rows, cursor)?;
        let entries = bit_packed::Reader::open(len, cursor)?.read(0..len, |value| value);
        Ok(Self { entries, codes: bit_packed::Reader::open(rows, cursor)? })
    }

    pub fn validate(&self) -> Result<()> {
        check_codes(&self.codes, self.entries.len())
    }

    pub fn read<T>(&self, rows: Range<usize>, narrow: impl Fn(i64) -> T) -> Vec<T> {
        let entries = &self.entries[..];
        self.codes.read(rows, |code| narrow(entries[code as usize]))
    }

    pub fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<i64>() + self.codes.heap_bytes()
    }
}

pub struct StringReader {
    entries: Entries,
    codes: bit_packed::Reader,
}

impl StringReader {
    pub fn open(form: Form, rows: usize, cursor: &mut Cursor) -> Result<Self> {
        let len = entry_count(rows, cursor)?;
        let entries = Entries::new(packed_lengths::Reader::open(len, cursor)?.read(0..len)?, form);
        Ok(Self { entries, codes: bit_packed::Reader::open(rows, cursor)? })
    }

    pub fn read(&self, rows: Range<usize>) -> Vec<Buffer> {
        self.entries.gather(&self.codes.read(rows, |code| code as u32))
    }

    pub fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.codes.heap_bytes()
    }
}

/// Distinct strings, ready to be picked by their codes.
pub enum Entries {
    /// Every array read shares the one buffer, so a string is never repeated.
    Views { views: Vec<u128>, bytes: Buffer },
    /// `bytes` ends with [`SHORT`] spare ones.
    Copies { offsets: Vec<u32>, bytes: Vec<u8>, form: Form },
}

impl Entries {
    pub fn new(mut text: Text, form: Form) -> Self {
        if form == Form::Views {
            return Self::Views { views: text.views(), bytes: text.bytes.into() };
        }
        text.bytes.reserve_exact(SHORT);
        text.bytes.extend_from_slice(&[0; SHORT]);
        Self::Copies { offsets: text.offsets(|end| end as u32), bytes: text.bytes, form }
    }

    /// Arrow's buffers for the strings with these codes.
    pub fn gather(&self, codes: &[u32]) -> Vec<Buffer> {
        let codes = codes.iter().map(|&code| code as usize);
        match self {
            Self::Views { views, bytes } => {
                vec![Buffer::from_vec(codes.map(|code| views[code]).collect()), bytes.clone()]
            }
            Self::Copies { offsets, bytes, form } => {
                let lengths: Vec<u32> =
                    codes.clone().map(|code| offsets[code + 1] - offsets[code]).collect();
                let mut out = vec![0; packed_lengths::total(&lengths) + SHORT];
                let mut at = 0;
                for (code, &length) in codes.zip(&lengths) {
                    let (from, length) = (offsets[code] as usize, length as usize);
                    if length <= SHORT {
                        out[at..at + SHORT].copy_from_slice(&bytes[from..from + SHORT]);
                    } else {
                        out[at..at + length].copy_from_slice(&bytes[from..from + length]);
                    }
                    at += length;
                }
                out.truncate(at);
                Text { lengths, bytes: out }.into_buffers(*form)
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            // A `Buffer` keeps its counts and layout on the heap too.
            Self::Views { views, bytes } => size_of_val(&views[..]) + bytes.capacity() + 128,
            Self::Copies { offsets, bytes, .. } => size_of_val(&offsets[..]) + bytes.capacity(),
        }
    }
}
