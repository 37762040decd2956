//! Traces of reads, and the hits that a store, LRU and the offline optimum score on them.
//!
//! Every cache starts as writing the chunks in order leaves it, and those writes are not scored.

use forebay::{KIB, Store};
use std::collections::BTreeSet;

const CHUNK: usize = 16 * KIB;

/// Reads of chunks that are numbered from 0.
pub struct Trace {
    pub chunks: usize,
    pub reads: Vec<usize>,
}

/// What a store made of a trace.
pub struct Replay {
    pub hits: usize,
    /// The most chunks that were seen in memory together.
    pub room: usize,
}

impl Trace {
    pub fn looping(chunks: usize, reads: usize) -> Self {
        Self { chunks, reads: (0..chunks).cycle().take(reads).collect() }
    }

    /// Zipf 1.0: a chunk of rank r is read in proportion to 1/r. The ranks are shuffled before
    /// each phase.
    pub fn zipf(chunks: usize, phases: usize, reads_per_phase: usize, seed: u64) -> Self {
        let mut total = 0.0;
        let add = |rank| {
            total += 1.0 / rank as f64;
            total
        };
        let cumulative: Vec<_> = (1..=chunks).map(add).collect();
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut by_rank, mut reads) = (Vec::from_iter(0..chunks), Vec::new());
        for _ in 0..phases {
            rng.shuffle(&mut by_rank);
            reads.extend((0..reads_per_phase).map(|_| {
                let point = rng.f64() * total;
                by_rank[cumulative.partition_point(|&sum| sum < point)]
            }));
        }
        Self { chunks, reads }
    }

    /// A budget with room for about `room` chunks, beside the records of all of them.
    pub fn budget_for(&self, room: usize) -> usize {
        room * (CHUNK + 256) + self.chunks * 96
    }

    /// Writes the chunks to an empty store, and pins them as the trace says. A hit is a pin that
    /// reads nothing from the disk.
    pub fn replay(&self, store: &Store) -> Replay {
        let write = |_| store.account().chunk_from(&[0; CHUNK]).unwrap();
        let chunks: Vec<_> = (0..self.chunks).map(write).collect();
        let mut replay = Replay { hits: 0, room: 0 };
        for reads in self.reads.chunks(self.chunks) {
            let before = store.stats().disk_bytes_read;
            reads.iter().for_each(|&chunk| drop(chunks[chunk].pin().unwrap()));
            replay.hits += reads.len() - (store.stats().disk_bytes_read - before) as usize / CHUNK;
            replay.room = replay.room.max(chunks.iter().filter(|c| c.is_resident()).count());
        }
        replay
    }

    /// The hits of a cache that `access` reads through. That says whether the chunk was there.
    pub fn hits(&self, mut access: impl FnMut(usize) -> bool) -> usize {
        (0..self.chunks).for_each(|chunk| _ = access(chunk));
        self.reads.iter().filter(|&&chunk| access(chunk)).count()
    }

    pub fn lru_hits(&self, room: usize) -> usize {
        let (mut resident, mut last_use, mut now) = (BTreeSet::new(), vec![0; self.chunks], 0);
        self.hits(|chunk| {
            now += 1;
            let hit = resident.remove(&std::mem::replace(&mut last_use[chunk], now));
            resident.insert(now);
            if resident.len() > room {
                resident.pop_first();
            }
            hit
        })
    }

    /// Belady's rule: drop the chunk whose next read is furthest off. That may be the one just
    /// read (a bypass), so no cache of this room scores more.
    pub fn optimal_hits(&self, room: usize) -> usize {
        let mut upcoming = vec![Vec::new(); self.chunks];
        for (position, &chunk) in self.reads.iter().enumerate().rev() {
            upcoming[chunk].push(position);
        }
        // A resident chunk is known by the position of its next read.
        let (mut resident, mut next_read) = (BTreeSet::new(), vec![None; self.chunks]);
        self.hits(|chunk| {
            let hit = next_read[chunk].is_some_and(|position| resident.remove(&position));
            next_read[chunk] = upcoming[chunk].pop();
            resident.extend(next_read[chunk]);
            if resident.len() > room {
                resident.pop_last();
            }
            hit
        })
    }
}
