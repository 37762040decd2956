//! The ranks of the values in a moving frame, in memory that does not grow with the window partition.
//!
//! The ranks are divided into *blocks*, and a Fenwick tree counts each block's members. That says in which block the
//! nth smallest member is. Which ranks of that block are members is kept nowhere, since the
//! [ranked values](super::ranked_values) show it: a value is a member if it is the first of its equals in the frame.

use super::ranked_values::{ORDINAL, PREVIOUS_EQUAL, VALUE};
use crate::workspace::StoredRows;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::error::Result;
use std::ops::Range;

/// A search reads one block, so blocks are this small for as long as the tree has room for them.
const MIN_BLOCK_RANKS: u64 = 1024;
/// The tree then takes 1 MiB, and blocks grow only in a partition of over 134 million rows.
const MAX_BLOCKS: u64 = 1 << 17;
/// A block is read in pieces of at most so many ranks.
const PIECE_RANKS: u64 = 8192;
/// A search counts the members among so many ranks at a time, in a loop with no branch.
const STRIDE: usize = 64;

pub struct RankSet {
    /// The ranked values, in the order of their ranks.
    by_rank: StoredRows,
    block_ranks: u64,
    /// Counting from one, node `n` has the members of as many blocks up to block `n` as the lowest set bit of `n` says.
    tree: Vec<u64>,
    len: u64,
}

/// A member whose block is known. It stays valid when the set changes.
pub struct Search {
    block: u64,
    /// How many members of the block come before it, among the ranks that have not been looked at yet.
    smaller: u64,
    /// The ordinals of the frame that it is a member of.
    frame: Range<u64>,
    rank: Option<u64>,
}

impl RankSet {
    pub fn new(by_rank: StoredRows) -> Self {
        let block_ranks = by_rank.count().div_ceil(MAX_BLOCKS).max(MIN_BLOCK_RANKS);
        let tree = vec![0; by_rank.count().div_ceil(block_ranks) as usize];
        Self { by_rank, block_ranks, tree, len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn insert(&mut self, rank: u64) {
        self.add_members(rank, 1);
    }

    pub fn remove(&mut self, rank: u64) {
        self.add_members(rank, -1);
    }

    fn add_members(&mut self, rank: u64, change: i64) {
        self.len = self.len.wrapping_add_signed(change);
        let mut node = (rank / self.block_ranks) as usize + 1;
        while let Some(members) = self.tree.get_mut(node - 1) {
            *members = members.wrapping_add_signed(change);
            node += 1 << node.trailing_zeros();
        }
    }

    /// Starts to look for the member that has `smaller` members before it. The set must be that of `frame`.
    pub fn nth(&self, mut smaller: u64, frame: Range<u64>) -> Option<Search> {
        if smaller >= self.len {
            return None;
        }
        let mut blocks_before = 0;
        for level in (0..=self.tree.len().ilog2()).rev() {
            let node = blocks_before + (1 << level);
            if let Some(&members) = self.tree.get(node - 1).filter(|&&members| members <= smaller) {
                smaller -= members;
                blocks_before = node;
            }
        }
        Some(Search { block: blocks_before as u64, smaller, frame, rank: None })
    }

    /// Ends many searches together, reading each block once. Gives the row that each has found, in their order.
    pub async fn fetch(&self, mut searches: Vec<Search>) -> Result<RecordBatch> {
        let mut by_block = Vec::from_iter(&mut searches);
        by_block.sort_unstable_by_key(|search| search.block);
        let mut rest = &mut by_block[..];
        while let Some(block) = rest.first().map(|search| search.block) {
            let count = rest.partition_point(|search| search.block == block);
            let (in_block, later) = rest.split_at_mut(count);
            self.search_block(block, in_block).await?;
            rest = later;
        }
        let rank_of = |search: Search| search.rank.expect("a block has the members that it counts");
        self.by_rank.fetch(&Vec::from_iter(searches.into_iter().map(rank_of))).await
    }

    async fn search_block(&self, block: u64, searches: &mut [&mut Search]) -> Result<()> {
        let end = self.by_rank.count().min((block + 1) * self.block_ranks);
        let mut first_rank = block * self.block_ranks;
        while first_rank < end && searches.iter().any(|search| search.rank.is_none()) {
            let ranks = Vec::from_iter(first_rank..end.min(first_rank + PIECE_RANKS));
            let candidates = Candidate::all_of(&self.by_rank.fetch(&ranks).await?);
            for search in searches.iter_mut().filter(|search| search.rank.is_none()) {
                search.rank = search.look_among(&candidates).map(|index| ranks[index]);
            }
            first_rank += PIECE_RANKS;
        }
        Ok(())
    }
}

impl Search {
    /// The index of its member. If that is not among these, it passes over those that are.
    fn look_among(&mut self, candidates: &[Candidate]) -> Option<usize> {
        for (stride, candidates) in candidates.chunks(STRIDE).enumerate() {
            let is_member = |candidate: &Candidate| candidate.is_member_of(&self.frame);
            let members: u64 = candidates.iter().map(|it| u64::from(is_member(it))).sum();
            if self.smaller < members {
                let mut indexes = (0..candidates.len()).filter(|&at| is_member(&candidates[at]));
                return indexes.nth(self.smaller as usize).map(|at| stride * STRIDE + at);
            }
            self.smaller -= members;
        }
        None
    }
}

/// What decides of which frames a value is a member.
struct Candidate {
    ordinal: u64,
    /// A frame that starts before this has an earlier equal too. A null is a member of none.
    earliest_start: u64,
}

impl Candidate {
    fn all_of(ranked: &RecordBatch) -> Vec<Self> {
        let nulls = ranked.column(VALUE).logical_nulls();
        let ordinals = ranked.column(ORDINAL).as_primitive::<UInt64Type>();
        let equals = ranked.column(PREVIOUS_EQUAL).as_primitive::<UInt64Type>();
        let candidate = |(row, equal): (usize, Option<u64>)| {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            let after_equal = equal.map_or(0, |ordinal| ordinal + 1);
            let earliest_start = if is_null { u64::MAX } else { after_equal };
            Self { ordinal: ordinals.value(row), earliest_start }
        };
        equals.iter().enumerate().map(candidate).collect()
    }

    fn is_member_of(&self, frame: &Range<u64>) -> bool {
        (self.earliest_start <= frame.start)
            & (frame.start <= self.ordinal)
            & (self.ordinal < frame.end)
    }
}
