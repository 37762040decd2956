//! Divides the strands of a row group among passes.

use super::leaves::{Strand, leaves_of};
use super::shared_file::SharedFile;
use super::sizes::GroupSizes;
use datafusion::error::Result;
use std::ops::Range;

/// The strands that each pass reads, if a reader may take `share` bytes.
pub async fn passes(
    strands: &[Strand],
    mut sizes: GroupSizes<'_>,
    share: usize,
    file: SharedFile,
) -> Result<Vec<Range<usize>>> {
    if passes_within(strands, &sizes, share).len() > 1 {
        sizes.measure_pages(&leaves_of(strands), file).await?;
    }
    let passes = passes_within(strands, &sizes, share);
    // The other half of the share is for the rows that are put together.
    Ok(if passes.len() > 1 { passes_within(strands, &sizes, share / 2) } else { passes })
}

/// A pass takes more only if a single strand does.
fn passes_within(strands: &[Strand], sizes: &GroupSizes, pass_bytes: usize) -> Vec<Range<usize>> {
    // The strands of one map share its keys.
    let mut last_pass_of = vec![None; sizes.leaf_count()];
    let mut bytes_added = |strand: &Strand, pass: usize| -> f64 {
        let new = strand.iter().filter(|&&it| last_pass_of[it].replace(pass) != Some(pass));
        new.map(|&leaf| sizes.by_page(leaf)).sum()
    };
    let (mut passes, mut start, mut taken) = (Vec::new(), 0, 0.0);
    for (index, strand) in strands.iter().enumerate() {
        taken += bytes_added(strand, passes.len());
        if index > start && taken > pass_bytes as f64 {
            passes.push(start..index);
            (start, taken) = (index, bytes_added(strand, passes.len()));
        }
    }
    passes.push(start..strands.len());
    passes
}
