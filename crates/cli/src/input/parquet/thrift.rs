//! Walks a struct in Thrift's compact protocol, the encoding of Parquet's footer and page headers.
//!
//! The `parquet` crate allocates a list or a string as soon as it reads its length. This walk goes
//! over the same bytes first, and allocates nothing for what it finds. If it reaches the end, every
//! list and string is as long as it claims. It also shows the caller each integer, so that the
//! caller can check those that are sizes.
//!
//! ```text
//! struct:   fields, and then a zero byte
//! field:    a byte with the step from the previous field's number in its high half and the type
//!           in its low half; the number itself if that step is 0; the value
//! list:     a byte with the count in its high half and the items' type in its low half;
//!           the count itself if that half is 15; the items
//! integer:  a varint in zigzag order
//! ```

use std::io::{self, BufRead, Read};

use anyhow::{Result, bail, ensure};

/// The deepest nesting that is accepted, which bounds the recursion. It is as deep as the `parquet`
/// crate follows fields that it does not know.
const MAX_DEPTH: usize = 64;

/// In place of the count in a list's first byte, this says that the count follows as a varint.
const LONG_LIST: u8 = 0xf;

/// Reads one struct, and calls `visit` with the path and the value of each integer in it.
///
/// A path is the numbers of the fields that lead to the integer, from the outermost struct in. A
/// list adds nothing to the path, so all of its items have the same one.
pub fn walk(input: &mut impl BufRead, visit: impl FnMut(&[i64], i64) -> Result<()>) -> Result<()> {
    Walker { input, visit, at_list: |_: &_, _: &[i64]| (), path: Vec::new() }.fields(0)
}

/// Renumbers each field at `path` that is a list, so that a reader skips it and the later fields of
/// its struct as unknown. The field before it must be numbered close below it.
pub fn hide_lists(bytes: &mut [u8], path: &[i64]) -> Result<()> {
    const LARGEST_STEP: u8 = 0xf0;
    let mut bytes_left = Vec::new();
    let at_list =
        |rest: &&[u8], found: &[i64]| bytes_left.extend((found == path).then_some(rest.len()));
    Walker { input: &mut &*bytes, visit: |_: &[i64], _| Ok(()), at_list, path: Vec::new() }
        .fields(0)?;
    for left in bytes_left {
        bytes[bytes.len() - left - 1] |= LARGEST_STEP;
    }
    Ok(())
}

/// Reads an unsigned integer stored seven bits to the byte, lowest first. A byte's top bit says
/// that another follows.
pub fn varint(input: &mut impl BufRead) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = byte(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!("a number does not end")
}

/// Reads a signed integer, stored as a varint in the order 0, -1, 1, -2, 2 and so on.
fn zigzag(input: &mut impl BufRead) -> Result<i64> {
    let value = varint(input)?;
    Ok((value >> 1) as i64 ^ -((value & 1) as i64))
}

fn byte(input: &mut impl BufRead) -> Result<u8> {
    let Some(byte) = input.bytes().next() else { bail!("it ends too early") };
    Ok(byte?)
}

struct Walker<'a, R, V, L> {
    input: &'a mut R,
    visit: V,
    /// Is given the input and the path just after the one-byte header of a field that is a list.
    at_list: L,
    /// The numbers of the fields that lead to the value being read.
    path: Vec<i64>,
}

/// The protocol's type codes.
mod type_code {
    pub const STOP: u8 = 0;
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const I16: u8 = 4;
    pub const I32: u8 = 5;
    pub const I64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const BINARY: u8 = 8;
    pub const LIST: u8 = 9;
    pub const SET: u8 = 10;
    pub const MAP: u8 = 11;
    pub const STRUCT: u8 = 12;
    pub const UUID: u8 = 13;
}

impl<R: BufRead, V: FnMut(&[i64], i64) -> Result<()>, L: FnMut(&R, &[i64])> Walker<'_, R, V, L> {
    /// Reads the fields of a struct, up to and including its stop byte.
    fn fields(&mut self, depth: usize) -> Result<()> {
        let mut number = 0_i64;
        loop {
            let (number_step, kind) = self.nibbles()?;
            if kind == type_code::STOP {
                return Ok(());
            }
            number = if number_step == 0 {
                zigzag(self.input)?
            } else {
                number.wrapping_add(number_step.into())
            };
            // A boolean field's type code is its value.
            if !matches!(kind, type_code::TRUE | type_code::FALSE) {
                self.path.push(number);
                if kind == type_code::LIST && number_step != 0 {
                    (self.at_list)(self.input, &self.path);
                }
                self.value(kind, depth + 1)?;
                self.path.pop();
            }
        }
    }

    /// Reads one value of the type `kind`.
    ///
    /// This always consumes at least one byte, so however large a count is claimed, a loop over it
    /// ends when the input does.
    fn value(&mut self, kind: u8, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "it is nested too deeply");
        match kind {
            type_code::TRUE | type_code::FALSE | type_code::BYTE => self.skip(1),
            type_code::DOUBLE => self.skip(8),
            type_code::UUID => self.skip(16),
            type_code::I16 | type_code::I32 | type_code::I64 => {
                (self.visit)(&self.path, zigzag(self.input)?)
            }
            type_code::BINARY => varint(self.input).and_then(|length| self.skip(length)),
            type_code::LIST | type_code::SET => {
                let (short_count, item) = self.nibbles()?;
                let count =
                    if short_count == LONG_LIST { varint(self.input)? } else { short_count.into() };
                (0..count).try_for_each(|_| self.value(item, depth + 1))
            }
            type_code::MAP => {
                let count = varint(self.input)?;
                let (key, item) = if count == 0 { (0, 0) } else { self.nibbles()? };
                (0..count).try_for_each(|_| {
                    self.value(key, depth + 1)?;
                    self.value(item, depth + 1)
                })
            }
            type_code::STRUCT => self.fields(depth),
            _ => bail!("it has a value of the unknown type {kind}"),
        }
    }

    /// Reads a byte, and returns its high half and its low half.
    fn nibbles(&mut self) -> Result<(u8, u8)> {
        byte(self.input).map(|byte| (byte >> 4, byte & 0xf))
    }

    fn skip(&mut self, length: u64) -> Result<()> {
        let skipped = io::copy(&mut self.input.by_ref().take(length), &mut io::sink())?;
        ensure!(skipped == length, "it ends too early");
        Ok(())
    }
}
