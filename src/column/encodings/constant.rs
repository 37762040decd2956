//! One value for every row.
//!
//! ```text
//! numbers:  i64       the value
//! strings:  count     its length
//!           bytes     the value
//! ```

use super::Plan;
use crate::column::piece::Encoding;
use crate::column::strings::{Form, Rules, Text};
use crate::column::wire::{Cursor, corrupt, count_bytes, put_count};
use crate::error::Result;

pub struct Number(pub i64);

impl Plan for Number {
    fn encoding(&self) -> Encoding {
        Encoding::Constant
    }

    fn size(&self) -> usize {
        size_of::<i64>()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0.to_le_bytes());
    }
}

pub fn read_number(cursor: &mut Cursor) -> Result<i64> {
    cursor.slice(size_of::<i64>()).map(bytemuck::pod_read_unaligned)
}

pub struct String<'a>(pub &'a [u8]);

impl Plan for String<'_> {
    fn encoding(&self) -> Encoding {
        Encoding::Constant
    }

    fn size(&self) -> usize {
        count_bytes(self.0.len()) + self.0.len()
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_count(out, self.0.len());
        out.extend_from_slice(self.0);
    }
}

pub fn read_string(cursor: &mut Cursor) -> Result<Text> {
    let length = u32::try_from(cursor.count()?).map_err(|_| corrupt("a string is too long"))?;
    Ok(Text { lengths: vec![length], bytes: cursor.slice(length as usize)?.to_vec() })
}

pub fn validate_string(rules: Rules, rows: usize, cursor: &mut Cursor) -> Result<()> {
    let length = cursor.count()?;
    let bytes = cursor.slice(length)?;
    let copies = if rules.form == Form::Views { 1 } else { rows.max(1) };
    rules.check_size(length.saturating_mul(copies))?;
    rules.check_lengths(&[length as u32])?;
    rules.check_text(&[length as u32], bytes)
}
