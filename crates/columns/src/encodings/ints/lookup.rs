//! A column that another nearly decides: a city from a postcode.
//!
//! ```text
//! u8        which layer of the base column has the keys, from the outermost as 0
//! signed    the smallest key
//! count     keys from that one on: 1 to 65,536. Keys wrap at 16 bits; any other is the last
//! ints      for each key, its usual value
//! patches   the rows that have another, as in `exceptions`
//! ```

use std::sync::Arc;

use super::bit_packed::BlockFrames;
use super::encoded::LOOKUP_PENALTY;
use super::exceptions::Patches;
use super::lanes::{Lane, impl_reads_with_fill};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::encodings::mask::RowMask;
use crate::kernels::{BLOCK, with_simd};
use crate::wire::{Cursor, ensure, put_count, put_signed};

const MAX_KEYS: usize = 1 << 16;

/// The smallest key and the size of the table that `keys` would need, unless that is too large.
pub fn key_range(keys: &[i64]) -> Option<(i64, usize)> {
    let BlockFrames { min, max, .. } = BlockFrames::of(keys);
    let span = max.abs_diff(min);
    (span < MAX_KEYS.min(4 * keys.len()) as u64).then(|| (min, span as usize + 1))
}

/// The most keys for this many rows.
pub fn max_keys(rows: usize) -> usize {
    MAX_KEYS.min(4 * rows)
}

/// `keys` is what the base column's layer `depth` reads as, in every row.
pub fn encode(
    values: Vec<i64>,
    keys: Vec<i64>,
    depth: u8,
    search: SearchOptions,
) -> Option<EncodedInts> {
    let (min, len) = key_range(&keys)?;
    let slot = |row: usize| (keys[row] - min) as usize;

    // Boyer and Moore's vote finds each key's majority, if it has one.
    let (mut usual, mut lead) = (vec![0; len], vec![-1i32; len]);
    let mut vote = |row: usize| {
        let (usual, lead) = (&mut usual[slot(row)], &mut lead[slot(row)]);
        *usual = if *lead <= 0 { values[row] } else { *usual };
        *lead = (*lead).max(0) + if *usual == values[row] { 1 } else { -1 };
    };
    match search.valid {
        Some(valid) => valid.for_each(true, 0..values.len(), vote),
        None => (0..values.len()).for_each(&mut vote),
    }
    let used = RowMask::from_flags(len, |slots, flags| {
        flags.iter_mut().zip(&lead[slots]).for_each(|(flag, &lead)| *flag = (lead >= 0).into());
    });
    used.fill_outside(&mut usual);
    let missed = RowMask::from_flags(values.len(), |rows, flags| {
        for (flag, row) in flags.iter_mut().zip(rows) {
            *flag = (usual[slot(row)] != values[row]).into();
        }
    });
    let missed = search.valid.map(|valid| missed.and(valid)).unwrap_or(missed);
    drop((keys, lead));

    let mut out = EncodedInts::new(Encoding::Lookup, LOOKUP_PENALTY * values.len() as f64);
    out.bytes.push(depth);
    put_signed(&mut out.bytes, min);
    put_count(&mut out.bytes, len);
    out.append(&super::encode(usual, search.for_subset()));
    Patches::write(&missed, &values, search.for_subset(), &mut out);
    Some(out)
}

pub(super) fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let (keys, min, count) = (context.base_layer(cursor)?, cursor.signed()?, cursor.count()?);
    ensure((1..=MAX_KEYS).contains(&count), "its lookup has no keys, or too many")?;
    let usual = super::read_to_vec(count, cursor)?;
    Ok(Arc::new(Lookup { keys, min, usual, patches: Patches::open(len, cursor)? }))
}

struct Lookup {
    keys: IntList,
    min: i64,
    usual: Vec<i64>,
    patches: Patches,
}

impl Lookup {
    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        let (mut keys, min, usual) = ([0; BLOCK], self.min as u16, &self.usual[..]);
        let Some(last) = usual.len().checked_sub(1) else { return };
        self.keys.read_u16(start, &mut keys[..out.len()]);
        let keys = &mut keys[..out.len()];
        with_simd(
            #[inline(always)]
            || keys.iter_mut().for_each(|key| *key = key.wrapping_sub(min).min(last as u16)),
        );
        out.iter_mut().zip(keys).for_each(|(slot, key)| *slot = L::low(usual[usize::from(*key)]));
        self.patches.apply(start, out);
    }
}

impl IntReader for Lookup {
    impl_reads_with_fill!();
}
