//! A dictionary's entries when all are short, as codes and categories are.
//!
//! Each entry and its length are one value of 16 bytes, so a row costs one load and one store.

use super::decoded::{DecodedStrings, PADDING};

const ENTRY_BYTES: usize = 16;
/// The last byte of an entry is its length.
const MAX_LEN: usize = ENTRY_BYTES - 1;
/// Rows are written so many at a time, to a buffer that stays in the processor's nearest cache.
const ROWS_AT_ONCE: usize = 256;
const BUFFER_BYTES: usize = ROWS_AT_ONCE * ENTRY_BYTES;

pub struct ShortStrings {
    entries: Vec<[u8; ENTRY_BYTES]>,
    longest: usize,
}

impl ShortStrings {
    /// `None` if any of the strings is too long.
    pub fn of(strings: &DecodedStrings) -> Option<Self> {
        let lengths = strings.offsets.array_windows().map(|[start, end]| (end - start) as usize);
        let longest = lengths.clone().max().filter(|&longest| longest <= MAX_LEN)?;
        let entry = |(&start, len): (&u32, usize)| {
            let mut entry = *strings.padded[start as usize..].first_chunk().expect("it is padded");
            entry[MAX_LEN] = len as u8;
            entry
        };
        Some(Self { entries: strings.offsets.iter().zip(lengths).map(entry).collect(), longest })
    }

    /// Returns a copy of the strings at `positions`, which may repeat.
    pub fn gather(&self, positions: &[u32]) -> DecodedStrings {
        let mut offsets = Vec::with_capacity(positions.len() + 1);
        let mut padded = Vec::with_capacity(positions.len() * self.longest + PADDING);
        let mut buffer = [0; BUFFER_BYTES + ENTRY_BYTES];
        let mut ends = [0; ROWS_AT_ONCE];
        offsets.push(0);
        for positions in positions.chunks(ROWS_AT_ONCE) {
            let start = padded.len() as u32;
            let mut len = 0;
            for (&at, end) in positions.iter().zip(&mut ends) {
                let entry = &self.entries[at as usize];
                // This copies too much, but the next string overwrites the excess. The remainder changes
                // nothing, but it spares a bounds check.
                buffer[len % BUFFER_BYTES..][..ENTRY_BYTES].copy_from_slice(entry);
                len += usize::from(entry[MAX_LEN]);
                *end = start + len as u32;
            }
            offsets.extend_from_slice(&ends[..positions.len()]);
            padded.extend_from_slice(&buffer[..len]);
        }
        padded.resize(padded.len() + PADDING, 0);
        padded.shrink_to_fit();
        DecodedStrings { offsets, padded }
    }
}
