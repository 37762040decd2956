//! The lookup encoding: a column as a function of another column, its *base*.
//!
//! It suits a column that another nearly decides, as a postcode does a city. The base's value in a
//! row is the *key*. A table holds the usual value for each key, and the rows that have some other
//! value are stored as patches. A row that follows the rule takes no space at all.
//!
//! ```text
//! u8        which layer of the base column has the keys, from the outermost as 0
//! signed    the least key
//! count     the length of the table: 1 to 65,536
//! ints      the table: the usual value for each key from the least on
//! patches   the rows that have another value
//! ```
//!
//! The search for a single list never picks this. [`crate::relations`] proposes pairs of columns
//! and calls [`encode`].
//!
//! Reading decodes the keys, indexes the table and applies the patches. Only the low 16 bits of a
//! key's distance from the least are used, and one past the table's end is taken as the last. So no
//! key can be out of range, whatever the base holds. A filter decodes the rows and compares them.

use std::hint::select_unpredictable;
use std::sync::Arc;

use super::bit_packed::BlockFrames;
use super::encoded::LOOKUP_PENALTY;
use super::lanes::{Lane, impl_reads_with_fill};
use super::patches::Patches;
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::encodings::mask::RowMask;
use crate::kernels::{BLOCK, look_up, with_simd};
use crate::wire::{Cursor, ensure, put_count, put_signed};

/// The longest table that the format allows, so that keys can be decoded as `u16`s.
const MAX_KEYS: usize = 1 << 16;

/// The longest table that is tried, for each row of the column. Keys that are spread wider than
/// this leave the table mostly unused.
const MAX_KEYS_PER_ROW: usize = 4;

/// Returns the least of `keys` and the length of the table that they need, or `None` if that is
/// more than [`max_keys`].
pub fn key_range(keys: &[i64]) -> Option<(i64, usize)> {
    let BlockFrames { min, max, .. } = BlockFrames::of(keys);
    let span = max.abs_diff(min);
    (span < max_keys(keys.len()) as u64).then(|| (min, span as usize + 1))
}

/// Returns the length of the longest table that is tried for a column of `rows` rows.
pub fn max_keys(rows: usize) -> usize {
    MAX_KEYS.min(MAX_KEYS_PER_ROW * rows)
}

/// Encodes `values` against `keys`, or returns `None` if the keys need too long a table.
///
/// `keys` is what the layer `base_layer` of the base column decodes to, in its null rows too.
pub fn encode(
    values: Vec<i64>,
    keys: Vec<i64>,
    base_layer: u8,
    search: SearchOptions,
) -> Option<EncodedInts> {
    let (min, len) = key_range(&keys)?;
    let slot = |row: usize| (keys[row] - min) as usize;

    // Boyer and Moore's vote finds each key's majority value in one pass, if it has one. `usual` is
    // the key's candidate, and `lead` is by how many votes it is ahead. A candidate with no lead is
    // replaced by the next row's value. A lead of -1 marks a key that no row has.
    let mut usual = vec![0; len];
    let mut lead = vec![-1i32; len];
    let mut vote = |row: usize| {
        let (usual, lead) = (&mut usual[slot(row)], &mut lead[slot(row)]);
        *usual = select_unpredictable(*lead <= 0, values[row], *usual);
        *lead = (*lead).max(0) + select_unpredictable(*usual == values[row], 1, -1);
    };
    match search.valid {
        Some(valid) => valid.for_each_inside(0..values.len(), vote),
        None => (0..values.len()).for_each(&mut vote),
    }
    // An unused key gets its neighbour's value, so that the table encodes well.
    let used = RowMask::from_flags(len, |slots, flags| {
        flags.iter_mut().zip(&lead[slots]).for_each(|(flag, &lead)| *flag = (lead >= 0).into());
    });
    used.fill_outside(&mut usual);
    let mismatches = RowMask::from_flags(values.len(), |rows, flags| {
        for ((flag, &key), &value) in flags.iter_mut().zip(&keys[rows.clone()]).zip(&values[rows]) {
            *flag = (usual[(key - min) as usize] != value).into();
        }
    });
    let mismatches = search.valid.map(|valid| mismatches.and(valid)).unwrap_or(mismatches);
    // Free these before the searches below take their own scratch memory.
    drop((keys, lead));

    let mut out = EncodedInts::new(Encoding::Lookup, LOOKUP_PENALTY * values.len() as f64);
    out.bytes.push(base_layer);
    put_signed(&mut out.bytes, min);
    put_count(&mut out.bytes, len);
    out.append(&super::encode(usual, search.for_subset()));
    Patches::write(&mismatches, &values, search.for_subset(), &mut out);
    Some(out)
}

pub(super) fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let keys = context.base_layer(cursor)?;
    let min = cursor.signed()?;
    let count = cursor.count()?;
    ensure((1..=MAX_KEYS).contains(&count), "its lookup has no keys, or too many")?;
    let usual = super::read_to_vec(count, cursor)?;
    Ok(Arc::new(LookupReader { keys, min, usual, patches: Patches::open(len, cursor)? }))
}

struct LookupReader {
    /// The layer of the base column that has the keys.
    keys: IntList,
    /// The least key, which is the one for `usual[0]`.
    min: i64,
    /// The usual value for each key.
    usual: Vec<i64>,
    patches: Patches,
}

impl LookupReader {
    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        let mut keys = [0; BLOCK];
        let min = self.min as u16;
        self.keys.read_u16(start, &mut keys[..out.len()]);
        let keys = &mut keys[..out.len()];
        with_simd(
            #[inline(always)]
            || keys.iter_mut().for_each(|key| *key = key.wrapping_sub(min)),
        );
        look_up(&self.usual, keys, out, L::low);
        self.patches.apply(start, out);
    }
}

impl IntReader for LookupReader {
    impl_reads_with_fill!();
}
