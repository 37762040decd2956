//! A few whole blocks of a long list, on which the search tries encodings before it pays for all the rows.
//!
//! A [`Sample`](super::sample::Sample) has single rows, and so shows nothing of what an encoding's inner
//! lists would come to. An excerpt keeps neighbours together, and is encoded for real.

use super::SearchOptions;
use crate::encodings::mask::RowMask;
use crate::kernels::BLOCK;
use crate::sampling::sample_positions;

/// An excerpt has one block in this many.
const BLOCKS_DIVISOR: usize = 10;
/// Fewer blocks than this say too little about the rest.
const MIN_BLOCKS: usize = 2;

pub struct Excerpt {
    pub values: Vec<i64>,
    valid: Option<RowMask>,
    /// How many times as long the whole list is.
    pub scale: f64,
}

impl Excerpt {
    /// `None` if the list is so short that it may as well be tried whole, or has no valid row in the chosen blocks.
    pub fn of(values: &[i64], search: SearchOptions) -> Option<Self> {
        let all_blocks = values.len() / BLOCK;
        let count = Some(all_blocks / BLOCKS_DIVISOR).filter(|&count| count >= MIN_BLOCKS)?;
        let starts = Vec::from_iter(sample_positions(all_blocks, count).map(|block| block * BLOCK));
        let mut chosen = Vec::with_capacity(count * BLOCK);
        starts.iter().for_each(|&start| chosen.extend_from_slice(&values[start..][..BLOCK]));
        let valid = search.valid.map(|valid| valid.of_blocks(&starts));
        if let Some(valid) = &valid {
            if valid.count() == 0 {
                return None;
            }
            valid.fill_outside(&mut chosen);
        }
        Some(Self { scale: values.len() as f64 / chosen.len() as f64, values: chosen, valid })
    }

    /// The options of the whole list, with the excerpt's own valid rows.
    pub fn search(&self, whole: SearchOptions) -> SearchOptions<'_> {
        whole.with_valid(self.valid.as_ref())
    }
}

/// What [`encode`](super::encode) would cost for a long list, going by an excerpt.
pub fn predict_cost(values: &[i64], search: SearchOptions) -> Option<f64> {
    let excerpt = Excerpt::of(values, search)?;
    Some(super::encode(&excerpt.values[..], excerpt.search(search)).cost() as f64 * excerpt.scale)
}
