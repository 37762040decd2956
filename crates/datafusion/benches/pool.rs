//! Growing and shrinking through `ForebayPool`, against DataFusion's `GreedyMemoryPool`.
//!
//! The store's cache holds twice its budget, so memory is full. Each comparison runs once with the
//! cache at rest, and once beside a thread that scans it, and so evicts all the time.
//!
//! `cargo bench -p forebay-datafusion --bench pool`

#[path = "../../../benches/support/timing.rs"]
mod timing;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
use forebay::{Chunk, KIB, MIB, Store};
use forebay_datafusion::ForebayPool;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const BUDGET: usize = 256 * MIB;
const CHUNK: usize = 256 * KIB;
const STEP: usize = 4 * KIB;

/// One operator's work: a consumer of its own, which grows and shrinks by one step.
fn operator(pool: &Arc<dyn MemoryPool>) -> impl FnMut() + use<> {
    let reservation = MemoryConsumer::new("operator").register(pool);
    move || {
        reservation.try_grow(black_box(STEP)).unwrap();
        reservation.shrink(black_box(STEP));
    }
}

fn scan(cache: &[Chunk]) {
    cache.iter().for_each(|chunk| drop(chunk.pin().unwrap()));
}

fn compare(store: &Store, cache_state: &str) {
    let query = store.account().child("query").open().unwrap();
    let greedy: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(BUDGET));
    let forebay: Arc<dyn MemoryPool> = Arc::new(ForebayPool::new(&query));
    for threads in [1, 2, 8] {
        assert!(store.stats().used > BUDGET - 4 * CHUNK, "the cache is not full");
        let speed = timing::median_ratio(
            timing::together(threads, || operator(&greedy)),
            timing::together(threads, || operator(&forebay)),
        );
        println!("{threads} threads, cache {cache_state}: {speed:.2} times the baseline's speed");
    }
}

fn main() -> forebay::Result<()> {
    let store = Store::builder().memory(BUDGET).build()?;
    let chunks = (0..2 * BUDGET / CHUNK).map(|_| store.account().chunk_from(&[1; CHUNK]));
    let cache = chunks.collect::<Result<Vec<_>, _>>()?;
    scan(&cache);
    compare(&store, "at rest");

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                scan(&cache);
            }
        });
        compare(&store, "being scanned");
        is_over.store(true, Relaxed);
    });
    Ok(())
}
