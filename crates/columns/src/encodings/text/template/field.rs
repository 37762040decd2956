//! A field of a template, and the conversion between its digits and its value.

use crate::error::Result;
use crate::wire::{Cursor, corrupt, ensure, put_count};

/// So that a field's digits are one word, and its value a `u32`.
pub const MAX_DIGITS: usize = 8;

/// Each byte of a word, with the value 1.
const ONES: u64 = 0x0101_0101_0101_0101;

/// The ids are part of the format.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Alphabet {
    Decimal = 0,
    LowerHex = 1,
    UpperHex = 2,
}

impl Alphabet {
    /// The digit for ten, if it is hex.
    #[inline(always)]
    fn first_letter(self) -> u8 {
        if self == Self::UpperHex { b'A' } else { b'a' }
    }

    /// Writes `0` for each hex digit of this case.
    #[inline(always)]
    pub fn blank_hex_digits(self, text: &mut [u8]) {
        let first_letter = self.first_letter();
        for byte in text {
            let is_digit = (byte.wrapping_sub(b'0') < 10) | (byte.wrapping_sub(first_letter) < 6);
            *byte = if is_digit { b'0' } else { *byte };
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Field {
    pub offset: u32,
    pub digits: u8,
    pub alphabet: Alphabet,
}

impl Field {
    pub fn read(cursor: &mut Cursor) -> Result<Self> {
        let offset = u32::try_from(cursor.count()?)
            .map_err(|_| corrupt("a field is outside its template"))?;
        let digits = cursor.byte()?;
        ensure((1..=MAX_DIGITS).contains(&digits.into()), "a field has no digits, or too many")?;
        let all = [Alphabet::Decimal, Alphabet::LowerHex, Alphabet::UpperHex];
        let alphabet = all.get(usize::from(cursor.byte()?));
        Ok(Self {
            offset,
            digits,
            alphabet: *alphabet.ok_or_else(|| corrupt("a field's alphabet is unknown"))?,
        })
    }

    pub fn write(self, out: &mut Vec<u8>) {
        put_count(out, self.offset as usize);
        out.extend([self.digits, self.alphabet as u8]);
    }

    /// Where it is in a string.
    pub fn bytes(self) -> std::ops::Range<usize> {
        self.offset as usize..(self.offset as usize).saturating_add(self.digits.into())
    }

    /// Its value in `string`, which has its digits.
    #[inline]
    pub fn value_in(self, string: &[u8]) -> u32 {
        let radix = if self.alphabet == Alphabet::Decimal { 10 } else { 16 };
        // A letter of either case has bit 6 set, and its low bits count from 1.
        let digit = |byte: u8| u32::from((byte & 0xf) + 9 * (byte >> 6));
        string[self.bytes()].iter().fold(0, |value, &byte| value * radix + digit(byte))
    }

    /// Appends the digits of each value, as a little-endian word that starts with them. A value that is too large gives
    /// its last digits.
    #[inline(always)]
    pub fn print(self, values: &[u32], out: &mut Vec<u64>) {
        let shift = 8 * (MAX_DIGITS - usize::from(self.digits));
        if self.alphabet == Alphabet::Decimal {
            out.extend(values.iter().map(|&value| decimal_digits(value) >> shift));
        } else {
            let letter_gap = u64::from(self.alphabet.first_letter() - b'9' - 1);
            out.extend(values.iter().map(|&value| hex_digits(value, letter_gap) >> shift));
        }
    }
}

/// The last eight decimal digits. Each step halves every lane of the word, with a multiplication for a division.
#[inline(always)]
fn decimal_digits(value: u32) -> u64 {
    let value = value % 100_000_000;
    let fours = u64::from(value / 10_000) | u64::from(value % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x0000_007f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    (tens | (twos - 10 * tens) << 8) + ONES * u64::from(b'0')
}

/// Eight hex digits. `letter_gap` is how many characters lie between `9` and the digit for ten.
#[inline(always)]
fn hex_digits(value: u32, letter_gap: u64) -> u64 {
    let mut nibbles = u64::from(value);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = ((nibbles | nibbles << 4) & (ONES * 0xf)).swap_bytes();
    // Adding six carries out of a nibble that is ten or more.
    let is_letter = (nibbles + ONES * 6) >> 4 & ONES;
    nibbles + ONES * u64::from(b'0') + is_letter * letter_gap
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_those_that_format_gives() {
        let values =
            (0..10_000).map(|low| low * 10_001).chain([0x0123_4567, 0x89ab_cdef, u32::MAX]);
        for value in values {
            assert_eq!(
                decimal_digits(value).to_le_bytes(),
                format!("{:08}", value % 100_000_000).as_bytes()
            );
            assert_eq!(hex_digits(value, 39).to_le_bytes(), format!("{value:08x}").as_bytes());
            assert_eq!(hex_digits(value, 7).to_le_bytes(), format!("{value:08X}").as_bytes());
        }
    }
}
