//! Floats that began as decimals, stored as those decimals' digits (ALP).
//!
//! ```text
//! u8            the bytes of a float: 4 or 8
//! u8, u8        the exponents e and f: a value is digits * 10^f * 10^-e, in the float's own width
//! patches       the rows whose bits that product does not give back, as in `exceptions`
//! ints          the digits of each row
//! ```

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use ::alp::{ALPFloat, Exponents};

use super::encoded::LOOKUP_PENALTY;
use super::exceptions::Patches;
use super::search::{Candidate, ListStats};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::encodings::mask::RowMask;
use crate::sampling::sample_positions;
use crate::wire::{Cursor, corrupt, ensure};

/// The floats that a list has the bits of, by their bytes.
#[derive(Clone, Copy)]
pub enum FloatWidth {
    Single = 4,
    Double = 8,
}

/// The values from which the exponents are chosen.
const SAMPLE: usize = 64;

/// How many exponents the format has for 32-bit and for 64-bit floats.
const EXPONENTS: (u8, u8) = (10, 18);
const _: () = assert!(f32::MAX_EXPONENT == EXPONENTS.0 && f64::MAX_EXPONENT == EXPONENTS.1);

/// A float, to and from the `i64` forms of its bits and of its digits.
trait Digits: ALPFloat<ALPInt: Into<i64>> {
    fn from_raw(bits: i64) -> Self;
    fn raw_from_digits(digits: i64, exponents: Exponents) -> i64;
}

impl Digits for f32 {
    fn from_raw(bits: i64) -> Self {
        Self::from_bits(bits as u32)
    }

    #[inline]
    fn raw_from_digits(digits: i64, exponents: Exponents) -> i64 {
        (Self::decode_single(digits as i32, exponents).to_bits() as i32).into()
    }
}

impl Digits for f64 {
    fn from_raw(bits: i64) -> Self {
        Self::from_bits(bits as u64)
    }

    #[inline]
    fn raw_from_digits(digits: i64, exponents: Exponents) -> i64 {
        Self::decode_single(digits, exponents).to_bits() as i64
    }
}

pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let encode = match list.search.float? {
        FloatWidth::Single => encode::<f32>,
        FloatWidth::Double => encode::<f64>,
    };
    // What the digits will take cannot be told from the bits, so this is always tried.
    Candidate::new(0., move || encode(list.values, list.search))
}

/// `None` if most rows would be exceptions.
fn encode<F: Digits>(bits: &[i64], search: SearchOptions) -> Option<EncodedInts> {
    let sample: Vec<F> =
        sample_positions(bits.len(), SAMPLE).map(|row| F::from_raw(bits[row])).collect();
    let exponents = F::find_best_exponents(&sample);
    let exact = sample.iter().filter(|&&value| F::encode_single(value, exponents).is_some());
    if exact.count() < sample.len() / 2 {
        return None;
    }
    let mut digits = vec![0; bits.len()];
    let exact = RowMask::from_flags(bits.len(), |rows, flags| {
        for ((flag, digits), &bits) in
            flags.iter_mut().zip(&mut digits[rows.clone()]).zip(&bits[rows])
        {
            let found = F::encode_single(F::from_raw(bits), exponents);
            (*flag, *digits) = (found.is_some().into(), found.map_or(0, Into::into));
        }
    });
    exact.fill_outside(&mut digits);
    let missed = exact.inverted();
    let missed = search.valid.map(|valid| missed.and(valid)).unwrap_or(missed);
    let mut out = EncodedInts::new(Encoding::Alp, LOOKUP_PENALTY * bits.len() as f64);
    out.bytes.extend([size_of::<F>() as u8, exponents.e, exponents.f]);
    Patches::write(&missed, bits, search.for_subset(), &mut out);
    out.append(&super::encode(digits, search.for_layer()));
    Some(out)
}

pub fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    match cursor.byte()? {
        4 => open_as::<f32>(len, context, cursor),
        8 => open_as::<f64>(len, context, cursor),
        _ => Err(corrupt("its floats have an unknown width")),
    }
}

fn open_as<F: Digits + 'static>(
    len: usize,
    context: ReadContext,
    cursor: &mut Cursor,
) -> OpenResult {
    let exponents = Exponents { e: cursor.byte()?, f: cursor.byte()? };
    ensure(exponents.e.max(exponents.f) < F::MAX_EXPONENT, "an exponent is too large")?;
    let patches = Patches::open(len, cursor)?;
    let digits = super::open(len, context, cursor)?;
    Ok(Arc::new(Decimals::<F> { exponents, patches, digits, float: PhantomData }))
}

struct Decimals<F> {
    exponents: Exponents,
    patches: Patches,
    digits: IntList,
    float: PhantomData<fn() -> F>,
}

impl<F: Digits> Decimals<F> {
    fn convert(&self, digits: &mut [i64]) {
        let exponents = self.exponents;
        digits.iter_mut().for_each(|value| *value = F::raw_from_digits(*value, exponents));
    }
}

impl<F: Digits> IntReader for Decimals<F> {
    fn read(&self, start: usize, out: &mut [i64]) {
        self.digits.read(start, out);
        self.convert(out);
        self.patches.apply(start, out);
    }

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        if !self.patches.is_empty() {
            return super::decode_and_pick(self, rows, offsets, out);
        }
        self.digits.pick(rows, offsets, out);
        self.convert(out);
    }

    fn inner(&self) -> Option<&IntList> {
        Some(&self.digits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::seeded;

    #[test]
    fn the_codecs_arithmetic_is_the_formats() {
        let mut rng = seeded();
        for (e, f) in (0..EXPONENTS.1).flat_map(|e| (0..EXPONENTS.1).map(move |f| (e, f))) {
            let (up, down, exponents) = (format!("1e{f}"), format!("1e-{e}"), Exponents { e, f });
            for digits in (0..64).map(|shift| rng.i64(..) >> shift) {
                let double =
                    digits as f64 * up.parse::<f64>().unwrap() * down.parse::<f64>().unwrap();
                assert_eq!(f64::raw_from_digits(digits, exponents) as u64, double.to_bits());
                if e.max(f) < EXPONENTS.0 {
                    let single = digits as i32 as f32
                        * up.parse::<f32>().unwrap()
                        * down.parse::<f32>().unwrap();
                    assert_eq!(f32::raw_from_digits(digits, exponents) as u32, single.to_bits());
                }
            }
        }
    }
}
