//! The integer keys of a join's build side, as a bit for each number from the least to the greatest.
//!
//! A lookup in a large hash table misses the processor's cache and mispredicts a branch. A test of a bit does
//! neither, so it takes the place of that [lookup](super::join_lookups) where the keys are close enough together.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

/// With more bits than this for each key, the bitmap would be about as large as the hash table.
const MAX_BITS_PER_KEY: u64 = 256;

pub struct KeyBitmap {
    least: i64,
    /// The last word is zero, and stands for every number that is out of range.
    words: Vec<u64>,
}

impl KeyBitmap {
    /// The bitmap of `keys`, which are `Int32` or `Int64`. `None` if they are too far apart, or if `may_take` refuses
    /// its bytes.
    pub fn of(keys: &[ArrayRef], may_take: impl FnOnce(usize) -> bool) -> Option<Self> {
        let arrays = || keys.iter().map(|array| widened(array).expect("they are integers"));
        let least = arrays().filter_map(|array| min(&array)).min()?;
        let span = arrays().filter_map(|array| max(&array)).max()?.abs_diff(least);
        let key_count: usize = keys.iter().map(|array| array.len()).sum();
        if span / MAX_BITS_PER_KEY >= key_count as u64 {
            return None;
        }
        let word_count = (span / 64) as usize + 2;
        let mut words = may_take(word_count * size_of::<u64>()).then(|| vec![0; word_count])?;
        for array in arrays() {
            for offset in array.iter().flatten().map(|key| key.abs_diff(least)) {
                words[(offset / 64) as usize] |= 1 << (offset % 64);
            }
        }
        Some(Self { least, words })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    /// Whether each of `keys` is in the bitmap. A null is not.
    fn contains(&self, keys: &Int64Array) -> BooleanBuffer {
        let (values, words, least) = (&keys.values()[..], &self.words[..], self.least);
        let last_word = words.len() as u64 - 1;
        let found = BooleanBuffer::collect_bool(values.len(), |row| {
            let offset = values[row].wrapping_sub(least) as u64;
            words[(offset / 64).min(last_word) as usize] >> (offset % 64) & 1 == 1
        });
        match keys.nulls() {
            Some(nulls) => &found & nulls.inner(),
            None => found,
        }
    }
}

fn widened(integers: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(integers, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The condition that `key` is in `bitmap`.
pub struct KeyBitmapLookup {
    pub key: Arc<dyn PhysicalExpr>,
    /// Weak, since a plan keeps copies of its conditions after the join has ended. Every row then passes.
    pub bitmap: Weak<KeyBitmap>,
}

impl PhysicalExpr for KeyBitmapLookup {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Some(bitmap) = self.bitmap.upgrade() else {
            return Ok(ColumnarValue::Scalar(true.into()));
        };
        let keys = widened(&self.key.evaluate(batch)?.into_array(batch.num_rows())?)?;
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(bitmap.contains(&keys), None))))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.key]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { key: children[0].clone(), bitmap: self.bitmap.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for KeyBitmapLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key_bitmap({})", self.key)
    }
}

impl fmt::Debug for KeyBitmapLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for KeyBitmapLookup {
    fn eq(&self, other: &Self) -> bool {
        self.key.eq(&other.key) && self.bitmap.ptr_eq(&other.bitmap)
    }
}

impl Eq for KeyBitmapLookup {}

impl Hash for KeyBitmapLookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bitmap_has_its_keys_and_no_others_even_at_the_ends_of_the_range() {
        for least in [i64::MIN, -70, 0, i64::MAX - 200] {
            let keys = [0, 63, 64, 200].map(|offset| least + offset);
            let with_null = Int64Array::from_iter(keys.map(Some).into_iter().chain([None]));
            let bitmap = KeyBitmap::of(&[Arc::new(with_null)], |_| true).unwrap();
            let near = (-400..400).map(|offset| least.wrapping_add(offset));
            let tried = Int64Array::from_iter(near.chain([0, 1 << 40]).map(Some).chain([None]));
            let wanted = tried.iter().map(|key| key.is_some_and(|key| keys.contains(&key)));
            assert!(bitmap.contains(&tried).iter().eq(wanted), "from {least}");
        }
    }

    #[test]
    fn there_is_no_bitmap_of_keys_that_are_far_apart_or_all_null_or_that_is_refused_its_memory() {
        let has_bitmap = |keys: [Option<i64>; 2], may_take| {
            KeyBitmap::of(&[Arc::new(Int64Array::from_iter(keys))], |_| may_take).is_some()
        };
        assert!(has_bitmap([Some(1), Some(500)], true));
        assert!(!has_bitmap([Some(1), Some(500)], false));
        assert!(!has_bitmap([Some(i64::MIN), Some(i64::MAX)], true));
        assert!(!has_bitmap([None, None], true));
    }
}
