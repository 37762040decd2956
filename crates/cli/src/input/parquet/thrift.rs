//! Walks a struct in Thrift's compact protocol, the encoding of Parquet's footer and page headers.
//!
//! The walk allocates nothing for what it finds. That it ends proves that every list and string
//! is as long as it claims.

use std::io::{self, BufRead, Read};

use anyhow::{Result, bail, ensure};

/// As deep as the `parquet` crate follows fields that it does not know.
const MAX_DEPTH: usize = 64;

/// Reads one struct, and shows `visit` each integer with the field numbers that lead to it.
pub fn walk(input: &mut impl BufRead, visit: impl FnMut(&[i64], i64) -> Result<()>) -> Result<()> {
    Walk { input, visit, path: Vec::new() }.fields(0)
}

/// Reads an unsigned integer stored seven bits to the byte.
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

fn zigzag(input: &mut impl BufRead) -> Result<i64> {
    let value = varint(input)?;
    Ok((value >> 1) as i64 ^ -((value & 1) as i64))
}

fn byte(input: &mut impl BufRead) -> Result<u8> {
    let Some(byte) = input.bytes().next() else { bail!("it ends too early") };
    Ok(byte?)
}

struct Walk<'a, R, V> {
    input: &'a mut R,
    visit: V,
    path: Vec<i64>,
}

/// The protocol's type codes.
mod kind {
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

impl<R: BufRead, V: FnMut(&[i64], i64) -> Result<()>> Walk<'_, R, V> {
    fn fields(&mut self, depth: usize) -> Result<()> {
        let mut number = 0_i64;
        loop {
            let (step, kind) = self.nibbles()?;
            if kind == kind::STOP {
                return Ok(());
            }
            number = if step == 0 { zigzag(self.input)? } else { number.wrapping_add(step.into()) };
            // A boolean field's type code is its value.
            if !matches!(kind, kind::TRUE | kind::FALSE) {
                self.path.push(number);
                self.value(kind, depth + 1)?;
                self.path.pop();
            }
        }
    }

    /// Consumes at least one byte, so no claimed count makes a loop outlast the input.
    fn value(&mut self, kind: u8, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "it is nested too deeply");
        match kind {
            kind::TRUE | kind::FALSE | kind::BYTE => self.skip(1),
            kind::DOUBLE => self.skip(8),
            kind::UUID => self.skip(16),
            kind::I16 | kind::I32 | kind::I64 => (self.visit)(&self.path, zigzag(self.input)?),
            kind::BINARY => varint(self.input).and_then(|length| self.skip(length)),
            kind::LIST | kind::SET => {
                let (short, item) = self.nibbles()?;
                let count = if short == 0xf { varint(self.input)? } else { short.into() };
                (0..count).try_for_each(|_| self.value(item, depth + 1))
            }
            kind::MAP => {
                let count = varint(self.input)?;
                let (key, item) = if count == 0 { (0, 0) } else { self.nibbles()? };
                (0..count).try_for_each(|_| {
                    self.value(key, depth + 1)?;
                    self.value(item, depth + 1)
                })
            }
            kind::STRUCT => self.fields(depth),
            _ => bail!("it has a value of the unknown type {kind}"),
        }
    }

    fn nibbles(&mut self) -> Result<(u8, u8)> {
        byte(self.input).map(|byte| (byte >> 4, byte & 0xf))
    }

    fn skip(&mut self, length: u64) -> Result<()> {
        let skipped = io::copy(&mut self.input.by_ref().take(length), &mut io::sink())?;
        ensure!(skipped == length, "it ends too early");
        Ok(())
    }
}
