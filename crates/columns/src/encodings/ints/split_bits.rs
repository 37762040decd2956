//! Floats that are no decimals. Their signs, exponents and first bits take few values, so those are
//! stored apart from the rest, which is noise.
//!
//! ```text
//! u8        the number of low bits: 1 to 63
//! ints      for each row, the bits above them, with the sign
//! ints      for each row, the low bits
//! ```

use std::sync::Arc;

use super::encoded::COMBINE_PENALTY;
use super::sample::entropy;
use super::search::{Candidate, ListStats};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::kernels::BLOCK;
use crate::wire::{Cursor, ensure};

/// The most high bits. Beyond a few of the mantissa's, they are noise too.
const MAX_HIGH: usize = 20;

pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let width = list.search.float? as usize * 8;
    let cost = |shift: usize| {
        let counts = list.sample.counts(shift);
        let distinct = counts.clone().count();
        let packed = distinct.next_power_of_two().ilog2().into();
        // A sample says too little about many values.
        let bits = shift as f64 + (entropy(counts) + 0.5).min(packed);
        (distinct <= list.sample.sorted.len() / 8).then_some((bits, shift))
    };
    let splits = (width - MAX_HIGH..width).rev().map_while(cost);
    let (bits, shift) =
        splits.reduce(|best, next| if next.0 < best.0 - 0.1 { next } else { best })?;
    // Doubles that were once singles end in zeros, which a divisor takes out.
    let zeros = list.sample.sorted.iter().fold(0, |all, bits| all | bits).trailing_zeros();
    Candidate::new(bits - f64::from(zeros), move || Some(encode(list.values, shift, list.search)))
}

fn encode(values: &[i64], shift: usize, search: SearchOptions) -> EncodedInts {
    let mut out = EncodedInts::new(Encoding::SplitBits, COMBINE_PENALTY * values.len() as f64);
    out.bytes.push(shift as u8);
    let high = values.iter().map(|value| value >> shift).collect();
    out.append(&super::encode(high, search.for_inner_list()));
    let low = values.iter().map(|value| value & !(-1 << shift)).collect();
    out.append(&super::encode(low, SearchOptions::new(0)));
    out
}

pub fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let shift = cursor.byte()?;
    ensure((1..64).contains(&shift), "its bits are split outside a number")?;
    // Two lists of every row are twice the work to read, which is bounded as heap is.
    cursor.count_heap(if cursor.is_validating() { len } else { 0 })?;
    let (high, low) = (super::open_standalone(len, cursor)?, super::open_standalone(len, cursor)?);
    Ok(Arc::new(Split { shift, high, low }))
}

struct Split {
    shift: u8,
    high: IntList,
    low: IntList,
}

impl IntReader for Split {
    fn read(&self, start: usize, out: &mut [i64]) {
        let mut high = [0; BLOCK];
        self.high.read(start, &mut high[..out.len()]);
        self.low.read(start, out);
        out.iter_mut().zip(&high).for_each(|(low, high)| *low |= high << self.shift);
    }
}
