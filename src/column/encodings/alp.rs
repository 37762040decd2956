//! Floats that began as decimals, stored as those decimals' digits (ALP).
//!
//! ```text
//! u8, u8        the exponents e and f: a value is digits * 10^f * 10^-e, in the float's own width
//! bit-packed    the digits of each row
//! count         exceptions: rows whose bits that product does not give back
//! u32           for each exception, its row, ascending
//! bit-packed    for each exception, its bits
//! ```

use std::ops::Range;

use ::alp::{ALPFloat, Exponents};
use bytes::Bytes;

use super::Plan;
use super::bit_packed::{self, Packing};
use crate::arrow::schema::DataType;
use crate::column::piece::Encoding;
use crate::column::wire::{Cursor, corrupt, count_bytes, ensure, put_count};
use crate::error::Result;

/// The values from which the exponents are chosen.
const SAMPLE: usize = 64;

/// How many exponents the format has for 32-bit and for 64-bit floats.
const EXPONENTS: (u8, u8) = (10, 18);
const _: () = assert!(f32::MAX_EXPONENT == EXPONENTS.0 && f64::MAX_EXPONENT == EXPONENTS.1);

/// A float, to and from the `i64` forms of its bits and of its digits.
trait Float: ALPFloat<ALPInt: Into<i64>> {
    fn from_raw(bits: i64) -> Self;
    fn raw_from_digits(digits: i64, exponents: Exponents) -> i64;
}

impl Float for f32 {
    fn from_raw(bits: i64) -> Self {
        Self::from_bits(bits as u32)
    }

    #[inline]
    fn raw_from_digits(digits: i64, exponents: Exponents) -> i64 {
        (Self::decode_single(digits as i32, exponents).to_bits() as i32).into()
    }
}

impl Float for f64 {
    fn from_raw(bits: i64) -> Self {
        Self::from_bits(bits as u64)
    }

    #[inline]
    fn raw_from_digits(digits: i64, exponents: Exponents) -> i64 {
        Self::decode_single(digits, exponents).to_bits() as i64
    }
}

pub struct Decimals {
    exponents: Exponents,
    digits: Packing<Vec<i64>>,
    exception_rows: Vec<u32>,
    exceptions: Packing<Vec<i64>>,
}

/// Digits for every row, and a row and bits for the half of them that may be exceptions.
pub fn scratch_bound(rows: usize) -> usize {
    rows * 8 + rows / 2 * 12 + 2 * bit_packed::scratch_bound(rows) + 4 * SAMPLE * size_of::<f64>()
}

/// `None` for other types than 32- and 64-bit floats, and if most rows would be exceptions.
pub fn plan(data_type: &DataType, bits: &[i64]) -> Option<Decimals> {
    match data_type {
        DataType::Float32 => plan_as::<f32>(bits),
        DataType::Float64 => plan_as::<f64>(bits),
        _ => None,
    }
}

fn plan_as<F: Float>(bits: &[i64]) -> Option<Decimals> {
    // An odd step does not fall in with data that repeats every 2^n rows.
    let step = bits.len().div_ceil(SAMPLE) | 1;
    let sample: Vec<F> = bits.iter().step_by(step).map(|&bits| F::from_raw(bits)).collect();
    let exponents = F::find_best_exponents(&sample);
    let encode = |&bits: &i64| F::encode_single(F::from_raw(bits), exponents).map(Into::into);

    // An exception repeats a neighbour's digits, so it widens no range.
    let mut last = bits.iter().find_map(encode)?;
    let mut digits = Vec::with_capacity(bits.len());
    let mut exception_rows = Vec::with_capacity(bits.len() / 2);
    for (row, value) in bits.iter().enumerate() {
        match encode(value) {
            Some(exact) => last = exact,
            None if exception_rows.len() < bits.len() / 2 => exception_rows.push(row as u32),
            None => return None,
        }
        digits.push(last);
    }
    let exceptions = Packing::new(exception_rows.iter().map(|&row| bits[row as usize]).collect());
    Some(Decimals { exponents, digits: Packing::new(digits), exception_rows, exceptions })
}

impl Plan for Decimals {
    fn encoding(&self) -> Encoding {
        Encoding::Alp
    }

    fn size(&self) -> usize {
        let rows = count_bytes(self.exception_rows.len()) + size_of_val(&self.exception_rows[..]);
        2 + self.digits.size() + rows + self.exceptions.size()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.exponents.e, self.exponents.f]);
        self.digits.write(out);
        put_count(out, self.exception_rows.len());
        out.extend(self.exception_rows.iter().flat_map(|row| row.to_le_bytes()));
        self.exceptions.write(out);
    }
}

pub struct Reader {
    double: bool,
    exponents: Exponents,
    digits: bit_packed::Reader,
    exception_rows: Bytes,
    exceptions: bit_packed::Reader,
}

impl Reader {
    pub fn open(data_type: &DataType, rows: usize, cursor: &mut Cursor) -> Result<Self> {
        let (double, limit) = match data_type {
            DataType::Float32 => (false, EXPONENTS.0),
            DataType::Float64 => (true, EXPONENTS.1),
            _ => return Err(corrupt("its encoding is only for floats")),
        };
        let exponents = Exponents { e: cursor.byte()?, f: cursor.byte()? };
        if exponents.e.max(exponents.f) >= limit {
            return Err(corrupt("an exponent is too large"));
        }
        let digits = bit_packed::Reader::open(rows, cursor)?;
        let count = cursor.count()?;
        let exception_rows = cursor.bytes(count.saturating_mul(size_of::<u32>()))?;
        let exceptions = bit_packed::Reader::open(count, cursor)?;
        Ok(Self { double, exponents, digits, exception_rows, exceptions })
    }

    pub fn validate(&self) -> Result<()> {
        let rows = self.exception_rows.as_chunks().0.iter();
        let rows = rows.map(|bytes| u32::from_le_bytes(*bytes) as usize);
        let ascend = rows.chain([self.digits.len()]).is_sorted_by(|row, next| row < next);
        ensure(ascend, "its exceptions are out of order or past its rows")
    }

    /// The bits of the floats in `rows`, each passed through `narrow`.
    pub fn read<T>(&self, rows: Range<usize>, narrow: impl Fn(i64) -> T) -> Vec<T> {
        let exponents = self.exponents;
        let mut out = if self.double {
            self.digits.read(rows.clone(), |digits| narrow(f64::raw_from_digits(digits, exponents)))
        } else {
            self.digits.read(rows.clone(), |digits| narrow(f32::raw_from_digits(digits, exponents)))
        };
        let listed = self.exception_rows.as_chunks().0;
        let row_of = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
        let before = |row| listed.partition_point(|bytes| row_of(bytes) < row);
        let within = before(rows.start)..before(rows.end);
        for (row, value) in listed[within.clone()].iter().zip(self.exceptions.read(within, narrow))
        {
            out[row_of(row) - rows.start] = value;
        }
        out
    }

    pub fn heap_bytes(&self) -> usize {
        self.digits.heap_bytes() + self.exceptions.heap_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::tests::seeded;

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
