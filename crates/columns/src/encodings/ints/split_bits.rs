//! The split-bits encoding: the high and the low bits of floats, as two lists.
//!
//! It suits floats that are not decimals, such as the results of arithmetic, which ALP cannot take.
//! Their sign, exponent and first bits of mantissa take few distinct values, and compress well once
//! they are apart from the remaining bits, which are noise.
//!
//! ```text
//! u8        the number of low bits: 1 to 63
//! ints      for each row, the bits above them, sign-extended
//! ints      for each row, the low bits
//! ```
//!
//! The search tries it only for floats, and picks the split from the entropy of a sample's high
//! bits. Reading decodes both lists and joins them. A filter decodes the rows and tests the floats.

use std::sync::Arc;

use super::encoded::COMBINE_PENALTY;
use super::sample::entropy;
use super::search::{Candidate, ListStats};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::kernels::BLOCK;
use crate::wire::{Cursor, ensure};

/// The most bits that the high part may have. Beyond the first few of the mantissa, they are noise
/// too.
const MAX_HIGH_BITS: usize = 20;

/// By how many bits a row the high parts are estimated to exceed their entropy.
const HIGH_OVERHEAD_BITS: f64 = 0.5;

/// A split is considered only if the sample has this many values for each distinct high part.
/// With fewer, it says too little about the whole list.
const MIN_SAMPLES_PER_HIGH_PART: usize = 8;

/// The bits a row that a longer high part must save to be preferred.
const MIN_SAVING_BITS: f64 = 0.1;

/// Finds the split with the least estimated cost, if the list is of floats.
pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let width = list.search.float? as usize * 8;
    // The low bits are stored in full, and the high part as a dictionary code.
    let cost = |shift: usize| {
        let counts = list.sample.counts(shift);
        let distinct = counts.clone().count();
        let packed = distinct.next_power_of_two().ilog2().into();
        let bits = shift as f64 + (entropy(counts) + HIGH_OVERHEAD_BITS).min(packed);
        (distinct <= list.sample.sorted.len() / MIN_SAMPLES_PER_HIGH_PART).then_some((bits, shift))
    };
    // Lengthen the high part a bit at a time, until it has too many distinct values.
    let splits = (width - MAX_HIGH_BITS..width).rev().map_while(cost);
    let (bits, shift) =
        splits.reduce(|best, next| if next.0 < best.0 - MIN_SAVING_BITS { next } else { best })?;
    // An `f64` that was converted from an `f32` ends in zeros. Those cost nothing, because a
    // divisor takes them out of the low bits.
    let zeros = list.sample.sorted.iter().fold(0, |all, bits| all | bits).trailing_zeros();
    Candidate::new(bits - f64::from(zeros), move || Some(encode(list.values, shift, list.search)))
}

/// Encodes `values` with the low `shift` bits apart from the rest.
fn encode(values: &[i64], shift: usize, search: SearchOptions) -> EncodedInts {
    let mut out = EncodedInts::new(Encoding::SplitBits, COMBINE_PENALTY * values.len() as f64);
    out.bytes.push(shift as u8);
    let high = values.iter().map(|value| value >> shift).collect::<Vec<_>>();
    out.append(&super::encode(high, search.for_inner_list()));
    let low = values.iter().map(|value| value & !(-1 << shift)).collect::<Vec<_>>();
    // The low bits are noise, so there is no search beyond a divisor and bit-packing.
    out.append(&super::encode(low, SearchOptions::new(0)));
    out
}

pub fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let shift = cursor.byte()?;
    ensure((1..64).contains(&shift), "its bits are split outside a number")?;
    // Each split reads two lists for every row, so crafted splits within splits could make reading
    // very slow. Counting a byte a row against the limit on heap bounds that work.
    cursor.count_heap(if cursor.is_validating() { len } else { 0 })?;
    let high = super::open_standalone(len, cursor)?;
    let low = super::open_standalone(len, cursor)?;
    Ok(Arc::new(SplitBitsReader { shift, high, low }))
}

struct SplitBitsReader {
    /// The number of low bits.
    shift: u8,
    high: IntList,
    low: IntList,
}

impl IntReader for SplitBitsReader {
    fn read(&self, start: usize, out: &mut [i64]) {
        let mut high = [0; BLOCK];
        self.high.read(start, &mut high[..out.len()]);
        self.low.read(start, out);
        out.iter_mut().zip(&high).for_each(|(low, high)| *low |= high << self.shift);
    }
}
