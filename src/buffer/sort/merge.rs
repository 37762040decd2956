//! Merges sorted sources with a tree of losers. Of equal keys, the earlier source's comes first.

use super::arena::{Arena, split};
use super::order::prefix;
use crate::buffer::RecordReader;
use crate::error::Result;
use std::mem;

pub(super) enum Source {
    Run(RecordReader),
    /// A sorted arena, and how many of its records have been reached.
    Memory(Arena, usize),
    Ended,
}

impl Source {
    /// Moves to the next record and returns its key's prefix. At the end, frees the source.
    #[inline]
    fn advance(&mut self) -> Result<u128> {
        let more = match self {
            Self::Run(reader) => reader.advance()?,
            Self::Memory(arena, reached) => {
                arena.fetch_from(*reached);
                *reached += 1;
                *reached <= arena.rows()
            }
            Self::Ended => false,
        };
        if !more {
            *self = Self::Ended;
        }
        Ok(self.key().map_or(u128::MAX, prefix))
    }

    #[inline]
    fn record(&self) -> Option<&[u8]> {
        match self {
            Self::Run(reader) => Some(reader.current()),
            Self::Memory(arena, reached) => Some(arena.record(reached - 1)),
            Self::Ended => None,
        }
    }

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        self.record().map(|record| split(record).0)
    }
}

/// A source's index, and the prefix of its current key.
type Player = (u128, usize);

pub(super) struct Merge {
    sources: Vec<Source>,
    /// The winner, and then the loser of each match. Node `n` has the children `2n` and `2n + 1`,
    /// and the sources are the leaves that follow the last node.
    tree: Vec<Player>,
}

impl Merge {
    /// The heap for each source.
    pub(super) const SOURCE_BYTES: usize = size_of::<Source>() + size_of::<Player>();

    /// Starts at the first record of at least one source.
    pub(super) fn new(sources: Vec<Source>) -> Result<Self> {
        let mut merge = Self { tree: vec![(0, 0); sources.len()], sources };
        merge.tree[0] = merge.play(1)?;
        Ok(merge)
    }

    fn play(&mut self, node: usize) -> Result<Player> {
        if let Some(source) = node.checked_sub(self.sources.len()) {
            return Ok((self.sources[source].advance()?, source));
        }
        let (a, b) = (self.play(2 * node)?, self.play(2 * node + 1)?);
        let (winner, loser) = if self.beats(a, b) { (a, b) } else { (b, a) };
        self.tree[node] = loser;
        Ok(winner)
    }

    #[inline]
    fn beats(&self, a: Player, b: Player) -> bool {
        if a.0 != b.0 {
            return a.0 < b.0;
        }
        match (self.sources[a.1].key(), self.sources[b.1].key()) {
            (Some(first), Some(second)) => (first, a.1) < (second, b.1),
            (first, _) => first.is_some(),
        }
    }

    /// The least record, or `None` at the end.
    #[inline]
    pub(super) fn record(&self) -> Option<&[u8]> {
        self.sources[self.tree[0].1].record()
    }

    #[inline]
    pub(super) fn advance(&mut self) -> Result<()> {
        let source = self.tree[0].1;
        let mut winner = (self.sources[source].advance()?, source);
        let mut node = (source + self.sources.len()) / 2;
        while node > 0 {
            if self.beats(self.tree[node], winner) {
                mem::swap(&mut self.tree[node], &mut winner);
            }
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(())
    }

    /// The last source. It may be replaced by one that is at the same record.
    pub(super) fn last_source(&mut self) -> &mut Source {
        self.sources.last_mut().expect("a merge has a source")
    }
}
