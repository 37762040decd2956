//! Merges sorted sources with a tree of losers.
//!
//! The sources are the leaves of a tournament. Each inner node remembers who lost the match there,
//! and the overall winner has the least record. When the winner moves on, it replays only the
//! matches on its way to the root, at one comparison for each level.
//!
//! The tree holds the first bytes of each key, so most matches read no record. Of equal keys the
//! earlier source's wins, which keeps the sort stable if the sources are in the order of the input.

use super::arena::{SortArena, split_record};
use super::entries::key_prefix;
use crate::buffer::record::RecordReader;
use crate::error::Result;
use std::mem;

/// The node of the final match.
const ROOT: usize = 1;

/// Records in order, of which one is current.
#[expect(clippy::large_enum_variant, reason = "all but one of a merge's sources are runs")]
pub(super) enum MergeSource {
    Run(RecordReader),
    /// A sorted arena. Its first `reached` records have been moved to, and the last is current.
    Arena {
        arena: SortArena,
        reached: usize,
    },
    Ended,
}

impl MergeSource {
    /// Moves to the next record and returns its key's prefix. At the end it frees the source, and
    /// returns the greatest prefix.
    #[inline]
    fn advance(&mut self) -> Result<u128> {
        let has_record = match self {
            Self::Run(reader) => reader.advance()?,
            Self::Arena { arena, reached } => {
                arena.prefetch_from(*reached);
                *reached += 1;
                *reached <= arena.rows()
            }
            Self::Ended => false,
        };
        if !has_record {
            *self = Self::Ended;
        }
        Ok(self.key().map_or(u128::MAX, key_prefix))
    }

    #[inline]
    fn record(&self) -> Option<&[u8]> {
        match self {
            Self::Run(reader) => Some(reader.current()),
            Self::Arena { arena, reached } => Some(arena.record(reached - 1)),
            Self::Ended => None,
        }
    }

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        self.record().map(|record| split_record(record).0)
    }
}

/// A source as it stands in the tournament.
#[derive(Clone, Copy, Default)]
struct Contender {
    /// The prefix of its current key.
    prefix: u128,
    source: usize,
}

/// A merge in progress. It blocks whenever a run's next block has to be loaded.
pub(super) struct Merger {
    sources: Vec<MergeSource>,
    /// The winner, and then the loser of each match. Node `n` has the children `2n` and `2n + 1`,
    /// and the sources are the leaves that follow the last node.
    tree: Vec<Contender>,
}

impl Merger {
    /// The heap for each source.
    pub const SOURCE_BYTES: usize = size_of::<MergeSource>() + size_of::<Contender>();

    /// Starts at the least record. There must be a source, and all must stand before their first.
    pub fn new(sources: Vec<MergeSource>) -> Result<Self> {
        let mut merger = Self { tree: vec![Contender::default(); sources.len()], sources };
        merger.tree[0] = merger.play_first_matches(ROOT)?;
        Ok(merger)
    }

    /// Fills in the tree from `node` down, and returns the winner there.
    fn play_first_matches(&mut self, node: usize) -> Result<Contender> {
        if let Some(source) = node.checked_sub(self.sources.len()) {
            return self.advance_source(source);
        }
        let left = self.play_first_matches(2 * node)?;
        let right = self.play_first_matches(2 * node + 1)?;
        let (winner, loser) = if self.beats(left, right) { (left, right) } else { (right, left) };
        self.tree[node] = loser;
        Ok(winner)
    }

    #[inline]
    fn advance_source(&mut self, source: usize) -> Result<Contender> {
        Ok(Contender { prefix: self.sources[source].advance()?, source })
    }

    /// Whether `a`'s record comes before `b`'s.
    #[inline]
    fn beats(&self, a: Contender, b: Contender) -> bool {
        if a.prefix != b.prefix {
            return a.prefix < b.prefix;
        }
        match (self.sources[a.source].key(), self.sources[b.source].key()) {
            (Some(a_key), Some(b_key)) => (a_key, a.source) < (b_key, b.source),
            // A source that has ended loses, even to a key that has the greatest prefix.
            (a_key, _) => a_key.is_some(),
        }
    }

    /// The least record, or `None` at the end.
    #[inline]
    pub fn record(&self) -> Option<&[u8]> {
        self.sources[self.tree[0].source].record()
    }

    /// Moves past the least record.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        let source = self.tree[0].source;
        let mut winner = self.advance_source(source)?;
        let leaf = self.sources.len() + source;
        let mut node = leaf / 2;
        while node >= ROOT {
            if self.beats(self.tree[node], winner) {
                mem::swap(&mut self.tree[node], &mut winner);
            }
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(())
    }

    /// Whether an arena is among the sources that have records left.
    pub fn has_arena(&self) -> bool {
        matches!(self.sources.last(), Some(MergeSource::Arena { .. }))
    }

    /// Ends the merge. Each source is at the first of its records that has not been moved past.
    pub fn into_sources(self) -> Vec<MergeSource> {
        self.sources
    }
}
