//! Rows of the shapes that TPC-H lacks: very wide, mostly null, and mostly text.

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use fastrand::Rng;
use std::sync::Arc;

/// A batch of nullable columns, named by their positions.
pub fn of_columns(columns: impl IntoIterator<Item = ArrayRef>) -> RecordBatch {
    let named =
        columns.into_iter().enumerate().map(|(at, column)| (format!("c{at}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

/// Columns of integers below `bound`, of which about one in `rarity` is not null.
pub fn integers(seed: u64, columns: usize, rows: usize, rarity: u32, bound: i64) -> RecordBatch {
    let mut rng = Rng::with_seed(seed);
    of_columns((0..columns).map(|_| -> ArrayRef {
        let values = (0..rows).map(|_| (rng.u32(..rarity) == 0).then(|| rng.i64(0..bound)));
        Arc::new(Int64Array::from_iter(values))
    }))
}

/// Sentences of `words` words, which compress only with trained tokens.
fn sentences(rng: &mut Rng, count: usize, words: usize) -> Vec<String> {
    let word = |number| format!("{:x} ", Rng::with_seed(number).u32(..));
    let vocabulary = Vec::from_iter((0..500).map(word));
    let mut sentence = |_| (0..words).map(|_| &*vocabulary[rng.usize(..500)]).collect();
    (0..count).map(&mut sentence).collect()
}

/// Rows of about 400 bytes, nearly all of it text: a body that never repeats, and a subject that is one
/// of `subjects`. Both compress by far the best with a table that segments share.
pub fn messages(seed: u64, rows: usize, subjects: usize) -> RecordBatch {
    let subjects = sentences(&mut Rng::with_seed(u64::MAX), subjects, 30);
    let mut rng = Rng::with_seed(seed);
    let bodies = sentences(&mut rng, rows, 12);
    let subjects = (0..rows).map(|_| &subjects[rng.usize(..subjects.len())]);
    let columns: [ArrayRef; 3] = [
        Arc::new(Int64Array::from_iter_values(0..rows as i64)),
        Arc::new(StringArray::from_iter_values(subjects)),
        Arc::new(StringArray::from(bodies)),
    ];
    of_columns(columns)
}
