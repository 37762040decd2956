//! A graph cached in a store, and PageRank over it.
//!
//! Vertices are numbered densely, as they first appear. Whatever is read in order stays in the
//! store, so an iteration has only its two vectors of ranks on the heap.

use anyhow::{Context, Result};
use bytemuck::Pod;
use forebay::{ListPartition, ListWriter, PodPartition, Scope, Tag};
use hashbrown::HashTable;
use std::hash::BuildHasher;

const DAMPING: f64 = 0.85;
/// Edges are grouped by source this many at a time, in 8 MiB of heap. It does not follow the
/// budget, since it sets the order of the sums and so the last digits of the ranks.
const RUN_EDGES: usize = 1 << 20;
/// A record must fit in memory, so a hub's targets are cut into lists of this many.
const LIST_TARGETS: usize = 1 << 12;

/// Takes edges in any order. A repeated edge counts each time, and so does a loop.
pub struct GraphBuilder<'a> {
    scope: &'a Scope,
    numbering: Numbering,
    /// Each edge has its source in the high half, so that sorting groups them.
    run: Vec<u64>,
    links: ListWriter<u32, u32>,
}

impl<'a> GraphBuilder<'a> {
    /// The graph is freed when `scope` ends.
    pub fn new(scope: &'a Scope) -> Result<Self> {
        let links = scope.dataset("links").lists()?.writer(0)?;
        Ok(Self { scope, numbering: Numbering::default(), run: Vec::new(), links })
    }

    pub fn push(&mut self, source: u64, target: u64) -> Result<()> {
        let (source, target) = (self.numbering.number(source)?, self.numbering.number(target)?);
        self.run.push(u64::from(source) << 32 | u64::from(target));
        if self.run.len() == RUN_EDGES {
            self.write_run()?;
        }
        Ok(())
    }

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

    pub fn finish(mut self) -> Result<Graph> {
        self.write_run()?;
        let links = self.links.finish()?;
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

fn cache<T: Pod + Tag>(
    scope: &Scope,
    name: &str,
    records: impl IntoIterator<Item = T>,
) -> forebay::Result<PodPartition<T>> {
    let mut writer = scope.dataset(name).pods()?.writer(0)?;
    records.into_iter().try_for_each(|record| writer.push(&record))?;
    writer.finish()
}

/// Gives ids dense numbers, in 14 to 20 bytes each, where a `HashMap` would peak at 58.
#[derive(Default)]
struct Numbering {
    ids: Vec<u64>,
    /// Positions in `ids`.
    numbers: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

impl Numbering {
    fn number(&mut self, id: u64) -> Result<u32> {
        let Self { ids, numbers, hasher } = self;
        if let Some(&number) = numbers.find(hasher.hash_one(id), |&at| ids[at as usize] == id) {
            return Ok(number);
        }
        let number = u32::try_from(ids.len()).ok().context("there are over 2^32 vertices")?;
        ids.push(id);
        if numbers.len() == numbers.capacity() {
            // Filling a new table from `ids` frees the old one first, which growing would not.
            *numbers = HashTable::new();
            *numbers = HashTable::with_capacity(ids.len());
        }
        let hash = |&at: &u32| hasher.hash_one(ids[at as usize]);
        for missing in numbers.len() as u32..=number {
            numbers.insert_unique(hash(&missing), missing, hash);
        }
        Ok(number)
    }
}

pub struct Graph {
    /// A source and some of its targets.
    pub links: ListPartition<u32, u32>,
    /// How many edges leave each vertex, in order of number.
    pub degrees: PodPartition<u64>,
    /// Each vertex's id and number, in order of id.
    pub vertices: PodPartition<[u64; 2]>,
}

impl Graph {
    /// Each vertex's rank, in order of number.
    pub fn ranks(&self, iterations: u32) -> Result<Vec<f64>> {
        let count = self.degrees.rows() as usize;
        let (mut ranks, mut next) = (vec![1.0 / count as f64; count], vec![0.0; count]);
        for _ in 0..iterations {
            self.iterate(&mut ranks, &mut next)?;
            std::mem::swap(&mut ranks, &mut next);
        }
        Ok(ranks)
    }

    /// Writes the ranks that follow `ranks` into `next`, and uses `ranks` up.
    pub fn iterate(&self, ranks: &mut [f64], next: &mut [f64]) -> Result<()> {
        let (mut done, mut stranded) = (0, 0.0);
        for degrees in self.degrees.blocks()? {
            let degrees = degrees?;
            stranded = divide(&mut ranks[done..], &degrees, stranded);
            done += degrees.len();
        }
        next.fill(base_rank(stranded, next.len()));
        for block in self.links.blocks()? {
            spread(block?.iter(), ranks, next);
        }
        Ok(())
    }
}

/// Turns each rank into the share that one edge carries. Returns `stranded` plus the ranks of the
/// vertices that no edge leaves.
pub fn divide(ranks: &mut [f64], degrees: &[u64], mut stranded: f64) -> f64 {
    for (rank, &degree) in ranks.iter_mut().zip(degrees) {
        match degree {
            0 => stranded += *rank,
            _ => *rank *= DAMPING / degree as f64,
        }
    }
    stranded
}

/// What every vertex gets, whatever links to it.
pub fn base_rank(stranded: f64, vertices: usize) -> f64 {
    (1.0 - DAMPING + DAMPING * stranded) / vertices as f64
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
