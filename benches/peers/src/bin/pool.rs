//! Growing and shrinking a reservation by 4 KiB, against DataFusion's `GreedyMemoryPool`.
//!
//! `cargo run --release --manifest-path benches/peers/Cargo.toml --bin pool -- --bench`

#[path = "../../../support/mod.rs"]
mod support;

use criterion::{Criterion, criterion_group, criterion_main};
use datafusion_execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
use forebay::{GIB, KIB, Kind, Store};
use std::{hint::black_box, sync::Arc};

fn grow_and_shrink(criterion: &mut Criterion) {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(GIB));
    let store = Store::builder().memory(GIB).build().unwrap();
    let greedy = || {
        let reservation = MemoryConsumer::new("operator").register(&pool);
        move || {
            reservation.try_grow(black_box(4 * KIB)).unwrap();
            reservation.shrink(black_box(4 * KIB));
        }
    };
    let forebay = || {
        let levels = ["query", "task", "operator"].into_iter();
        let account =
            levels.fold(store.account().clone(), |parent, name| parent.child(name).open().unwrap());
        let mut reservation = account.reservation(Kind::User, "rows");
        move || {
            reservation.try_grow(black_box(4 * KIB)).unwrap();
            reservation.shrink(black_box(4 * KIB));
        }
    };
    for threads in [1, 2] {
        let name = format!("grow-and-shrink-on-{threads}-threads");
        support::compare(
            criterion,
            &name,
            support::together(threads, greedy),
            support::together(threads, forebay),
        );
    }
}

criterion_group! { name = benches; config = support::settings(); targets = grow_and_shrink }
criterion_main!(benches);
