//! ALP (adaptive lossless floating-point): floats that began as decimals, stored as their digits.
//!
//! The bits of `12.34` look random, but the integer 1234 and a power of ten give them back exactly.
//! Prices and measurements are mostly such floats. One pair of exponents serves the whole list, and
//! the rows that it does not reproduce bit for bit, such as NaNs, are stored as patches.
//!
//! ```text
//! u8        the bytes of a float: 4 or 8
//! u8, u8    the exponents e and f: a value is digits * 10^f * 10^-e, in the float's own type
//! patches   the bits of the rows which that product does not give back
//! ints      the digits of each row
//! ```
//!
//! The search tries this first on every list of floats. The `alp` crate picks the exponents from a
//! sample and does the arithmetic. A test here checks that its results are the format's.
//!
//! Reading converts the digits, which are the next layer, and applies the patches. It gives the
//! bits of each float as an `i64`. A filter decodes the rows and tests the floats.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use ::alp::{ALPFloat, Exponents};

use super::encoded::LOOKUP_PENALTY;
use super::patches::Patches;
use super::search::{Candidate, ListStats};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext};
use crate::encodings::mask::RowMask;
use crate::kernels::with_simd;
use crate::sampling::sample_positions;
use crate::wire::{Cursor, corrupt, ensure};

/// The type of float whose bits a list holds. The discriminant is its size in bytes.
#[derive(Clone, Copy)]
pub enum FloatWidth {
    Single = 4,
    Double = 8,
}

/// How many values the exponents are chosen from.
const SAMPLE_LEN: usize = 32;

/// A list has few distinct values if it has at most one for so many rows.
const MIN_ROWS_PER_VALUE_IF_FEW: f64 = 12.;

/// The format's limit on both exponents for `f32`: they are less than this.
const F32_EXPONENTS: u8 = 10;
/// The same limit for `f64`.
const F64_EXPONENTS: u8 = 18;
// The readers take their limit from the crate, so an upgrade must not change it.
const _: () = assert!(f32::MAX_EXPONENT == F32_EXPONENTS && f64::MAX_EXPONENT == F64_EXPONENTS);

/// `f32` or `f64`, with conversions to and from the `i64`s that lists are made of.
trait AlpFloat: ALPFloat<ALPInt: Into<i64>> {
    /// Returns the float that has these bits.
    fn from_list_value(bits: i64) -> Self;
    /// Returns the bits of the float that `digits` stand for. Those of an `f32` are sign-extended.
    fn list_value_from_digits(digits: i64, exponents: Exponents) -> i64;
}

impl AlpFloat for f32 {
    fn from_list_value(bits: i64) -> Self {
        Self::from_bits(bits as u32)
    }

    #[inline]
    fn list_value_from_digits(digits: i64, exponents: Exponents) -> i64 {
        (Self::decode_single(digits as i32, exponents).to_bits() as i32).into()
    }
}

impl AlpFloat for f64 {
    fn from_list_value(bits: i64) -> Self {
        Self::from_bits(bits as u64)
    }

    #[inline]
    fn list_value_from_digits(digits: i64, exponents: Exponents) -> i64 {
        Self::decode_single(digits, exponents).to_bits() as i64
    }
}

/// Proposes ALP for any list of floats.
pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let encode = match list.search.float? {
        FloatWidth::Single => encode::<f32>,
        FloatWidth::Double => encode::<f64>,
    };
    // The size of the digits cannot be estimated from the floats' bits. An estimate of 0 has this
    // tried first, and `encode` gives up quickly if the floats are not decimals.
    Candidate::new(0., move || encode(list))
}

/// Encodes a list of floats. Returns `None` if most of a sample would be patches.
fn encode<F: AlpFloat>(list: &ListStats) -> Option<EncodedInts> {
    let ListStats { values: bits, search, .. } = *list;
    let sample: Vec<F> =
        sample_positions(bits.len(), SAMPLE_LEN).map(|row| F::from_list_value(bits[row])).collect();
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
            let found = F::encode_single(F::from_list_value(bits), exponents);
            *flag = found.is_some().into();
            *digits = found.map_or(0, Into::into);
        }
    });
    // A patched row's digits are never used, so it gets a neighbour's, which widen no range. A null
    // row needs no patch.
    exact.fill_outside(&mut digits);
    let inexact = exact.inverted();
    let inexact = search.valid.map(|valid| inexact.and(valid)).unwrap_or(inexact);
    let mut out = EncodedInts::new(Encoding::Alp, LOOKUP_PENALTY * bits.len() as f64);
    out.bytes.extend([size_of::<F>() as u8, exponents.e, exponents.f]);
    Patches::write(&inexact, bits, search.for_subset(), &mut out);
    // A dictionary of few digits has the codes of the floats' own, which the search tries too and which reads faster.
    let has_few_values =
        list.sample.estimate_distinct() * MIN_ROWS_PER_VALUE_IF_FEW <= bits.len() as f64;
    let for_digits = match has_few_values && search.allows(Encoding::Dictionary) {
        true => search.for_layer().without(Encoding::Dictionary),
        false => search.for_layer(),
    };
    out.append(&super::encode(digits, for_digits));
    Some(out)
}

pub fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    match cursor.byte()? {
        4 => open_as::<f32>(len, context, cursor),
        8 => open_as::<f64>(len, context, cursor),
        _ => Err(corrupt("its floats have an unknown width")),
    }
}

fn open_as<F: AlpFloat + 'static>(
    len: usize,
    context: ReadContext,
    cursor: &mut Cursor,
) -> OpenResult {
    let exponents = Exponents { e: cursor.byte()?, f: cursor.byte()? };
    ensure(exponents.e.max(exponents.f) < F::MAX_EXPONENT, "an exponent is too large")?;
    let patches = Patches::open(len, cursor)?;
    let digits = super::open(len, context, cursor)?;
    Ok(Arc::new(AlpReader::<F> { exponents, patches, digits, float: PhantomData }))
}

struct AlpReader<F> {
    exponents: Exponents,
    patches: Patches,
    digits: IntList,
    float: PhantomData<fn() -> F>,
}

impl<F: AlpFloat> AlpReader<F> {
    /// Replaces each row's digits with the bits of its float.
    fn convert(&self, digits: &mut [i64]) {
        let exponents = self.exponents;
        with_simd(
            #[inline(always)]
            || digits.iter_mut().for_each(|it| *it = F::list_value_from_digits(*it, exponents)),
        );
    }
}

impl<F: AlpFloat> IntReader for AlpReader<F> {
    fn read(&self, start: usize, out: &mut [i64]) {
        self.digits.read(start, out);
        self.convert(out);
        self.patches.apply(start, out);
    }

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        // Patches are applied to a range of rows, so with any of them the whole range is decoded.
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
        for (e, f) in (0..F64_EXPONENTS).flat_map(|e| (0..F64_EXPONENTS).map(move |f| (e, f))) {
            let (up, down, exponents) = (format!("1e{f}"), format!("1e-{e}"), Exponents { e, f });
            for digits in (0..64).map(|shift| rng.i64(..) >> shift) {
                let double =
                    digits as f64 * up.parse::<f64>().unwrap() * down.parse::<f64>().unwrap();
                assert_eq!(f64::list_value_from_digits(digits, exponents) as u64, double.to_bits());
                if e.max(f) < F32_EXPONENTS {
                    let single = digits as i32 as f32
                        * up.parse::<f32>().unwrap()
                        * down.parse::<f32>().unwrap();
                    assert_eq!(
                        f32::list_value_from_digits(digits, exponents) as u32,
                        single.to_bits()
                    );
                }
            }
        }
    }
}
