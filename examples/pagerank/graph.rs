//! A graph cached in a store, and PageRank over it.
//!
//! [`GraphBuilder`] gives each vertex's *id* a dense *number*, in order of first appearance, so
//! that ranks can be kept in vectors. It sorts the edges a run at a time, and caches each source's
//! targets as a list. A source whose edges fall in several runs simply has several lists.
//!
//! An iteration reads the degrees and the lists once each, in order, so those stay in the store and
//! may spill. Only the two vectors of ranks, which need random access, are on the heap.

use anyhow::{Context, Result};
use bytemuck::Pod;
use forebay::{ListPartition, ListWriter, PodPartition, Scope, Tag};
use hashbrown::HashTable;
use std::hash::BuildHasher;

/// The share of a vertex's rank that follows its edges. The rest is spread over all vertices.
const DAMPING: f64 = 0.85;
/// Edges are grouped by source this many at a time, which takes 8 MiB of heap. The figure does not
/// depend on the budget, because it sets the order of the sums and so the last digits of the ranks.
const RUN_EDGES: usize = 1 << 20;
/// A record must fit in memory, so a hub's targets are cut into lists of this many.
const LIST_TARGETS: usize = 1 << 12;

/// Builds a [`Graph`] from edges in any order. A repeated edge counts each time, and so does a
/// loop.
pub struct GraphBuilder<'a> {
    scope: &'a Scope,
    numbering: Numbering,
    /// The edges that are not yet cached. Each has its source's number in the high half and its
    /// target's in the low half, so that sorting groups them by source.
    run: Vec<u64>,
    links: ListWriter<u32, u32>,
}

impl<'a> GraphBuilder<'a> {
    /// Starts an empty graph, which is freed when `scope` ends.
    pub fn new(scope: &'a Scope) -> Result<Self> {
        let links = scope.dataset("links").lists()?.writer(0)?;
        Ok(Self { scope, numbering: Numbering::default(), run: Vec::new(), links })
    }

    pub fn push(&mut self, source: u64, target: u64) -> Result<()> {
        let source = self.numbering.number(source)?;
        let target = self.numbering.number(target)?;
        self.run.push(u64::from(source) << 32 | u64::from(target));
        if self.run.len() == RUN_EDGES {
            self.write_run()?;
        }
        Ok(())
    }

    /// Sorts the run, and caches it as lists of targets, each with its source as the header.
    fn write_run(&mut self) -> Result<()> {
        self.run.sort_unstable();
        let mut targets = Vec::new();
        let by_source = self.run.chunk_by(|a, b| a >> 32 == b >> 32);
        for edges in by_source.flat_map(|edges| edges.chunks(LIST_TARGETS)) {
            targets.clear();
            targets.extend(edges.iter().map(|&edge| edge as u32));
            self.links.push(&((edges[0] >> 32) as u32), &targets)?;
        }
        self.run.clear();
        Ok(())
    }

    /// Caches the last run, and then the vertices and their degrees.
    pub fn finish(mut self) -> Result<Graph> {
        self.write_run()?;
        let links = self.links.finish()?;
        // Free what is not needed any more before allocating again, to keep the heap's peak low.
        drop((self.run, self.numbering.numbers));

        let ids = self.numbering.ids;
        let mut order: Vec<u32> = (0..ids.len()).map(|number| number as u32).collect();
        order.sort_unstable_by_key(|&number| ids[number as usize]);
        let vertices = order.into_iter().map(move |number| [ids[number as usize], number.into()]);
        let vertices = cache(self.scope, "vertices", vertices)?;

        let mut degrees = vec![0; vertices.rows() as usize];
        for block in links.blocks()? {
            for (&source, targets) in block?.iter() {
                degrees[source as usize] += targets.len() as u64;
            }
        }
        Ok(Graph { links, degrees: cache(self.scope, "degrees", degrees)?, vertices })
    }
}

/// Caches `records` as the only partition of a new dataset.
fn cache<T: Pod + Tag>(
    scope: &Scope,
    name: &str,
    records: impl IntoIterator<Item = T>,
) -> forebay::Result<PodPartition<T>> {
    let mut writer = scope.dataset(name).pods()?.writer(0)?;
    records.into_iter().try_for_each(|record| writer.push(&record))?;
    writer.finish()
}

/// Gives ids dense numbers. It takes 14 to 20 bytes for each id, where a `HashMap` would peak at
/// 58.
#[derive(Default)]
struct Numbering {
    /// Each vertex's id, at the position that is its number.
    ids: Vec<u64>,
    /// The numbers, hashed by their ids. An entry takes only 4 bytes, since its key is in `ids`.
    numbers: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

impl Numbering {
    /// Returns the number of `id`, and gives it the next one if it is new.
    fn number(&mut self, id: u64) -> Result<u32> {
        let Self { ids, numbers, hasher } = self;
        if let Some(&number) =
            numbers.find(hasher.hash_one(id), |&position| ids[position as usize] == id)
        {
            return Ok(number);
        }
        let number = u32::try_from(ids.len()).ok().context("there are over 2^32 vertices")?;
        ids.push(id);
        if numbers.len() == numbers.capacity() {
            // Growing the table would hold the old one and the new one at once. Instead free the
            // old one first, and let the loop below fill the new one from `ids`.
            *numbers = HashTable::new();
            *numbers = HashTable::with_capacity(ids.len());
        }
        let hash = |&position: &u32| hasher.hash_one(ids[position as usize]);
        // This inserts only the new number, unless the table has just been replaced.
        for missing in numbers.len() as u32..=number {
            numbers.insert_unique(hash(&missing), missing, hash);
        }
        Ok(number)
    }
}

/// A directed graph, all of which is in the store.
pub struct Graph {
    /// The edges, as records that each have a source's number and those of some of its targets.
    pub links: ListPartition<u32, u32>,
    /// How many edges leave each vertex, in order of number.
    pub degrees: PodPartition<u64>,
    /// Each vertex's id and number, in order of id.
    pub vertices: PodPartition<[u64; 2]>,
}

impl Graph {
    /// Returns each vertex's rank after `iterations` iterations, in order of number.
    pub fn ranks(&self, iterations: u32) -> Result<Vec<f64>> {
        let count = self.degrees.rows() as usize;
        let mut ranks = vec![1.0 / count as f64; count];
        let mut next = vec![0.0; count];
        for _ in 0..iterations {
            self.iterate(&mut ranks, &mut next)?;
            std::mem::swap(&mut ranks, &mut next);
        }
        Ok(ranks)
    }

    /// Runs one iteration from `ranks`, and writes the new ranks to `next`. It overwrites `ranks`
    /// with each vertex's share for one edge, to save a third vector.
    pub fn iterate(&self, ranks: &mut [f64], next: &mut [f64]) -> Result<()> {
        let mut done = 0;
        let mut dangling_rank = 0.0;
        for degrees in self.degrees.blocks()? {
            let degrees = degrees?;
            dangling_rank = divide(&mut ranks[done..], &degrees, dangling_rank);
            done += degrees.len();
        }
        next.fill(base_rank(dangling_rank, next.len()));
        for block in self.links.blocks()? {
            spread(block?.iter(), ranks, next);
        }
        Ok(())
    }
}

/// Turns each rank into the share that one of the vertex's edges carries. Returns `dangling_rank`
/// plus the ranks of the *dangling* vertices, those that no edge leaves.
pub fn divide(ranks: &mut [f64], degrees: &[u64], mut dangling_rank: f64) -> f64 {
    for (rank, &degree) in ranks.iter_mut().zip(degrees) {
        match degree {
            0 => dangling_rank += *rank,
            _ => *rank *= DAMPING / degree as f64,
        }
    }
    dangling_rank
}

/// The rank that every vertex gets whatever links to it: an even share of all the rank that does
/// not follow an edge.
pub fn base_rank(dangling_rank: f64, vertices: usize) -> f64 {
    (1.0 - DAMPING + DAMPING * dangling_rank) / vertices as f64
}

/// Adds each source's share to its targets.
pub fn spread<'a>(
    links: impl Iterator<Item = (&'a u32, &'a [u32])>,
    shares: &[f64],
    next: &mut [f64],
) {
    for (&source, targets) in links {
        let share = shares[source as usize];
        for &target in targets {
            next[target as usize] += share;
        }
    }
}
