//! Chunks against what they replace: a pin against an `Arc`, a chunk against a `Vec`.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use forebay::{KIB, MIB, Store};
use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

/// The time until `threads` threads, starting together, have each done `rounds` of `work`.
fn together(threads: usize, rounds: u64, work: impl Fn() + Sync) -> Duration {
    let start = Barrier::new(threads);
    let run = || {
        start.wait();
        let began = Instant::now();
        (0..rounds).for_each(|_| work());
        began.elapsed()
    };
    std::thread::scope(|scope| {
        let runs: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        runs.into_iter().map(|run| run.join().unwrap()).max().unwrap()
    })
}

fn pin(criterion: &mut Criterion) {
    let store = Store::builder().memory(64 * MIB).build().unwrap();
    let chunk = store.account().chunk_from(&[1; 8 * KIB]).unwrap();
    let arc: Arc<[u8]> = Arc::new([1; 8 * KIB]);
    for threads in [1, 2] {
        let mut group = criterion.benchmark_group(format!("pin/{threads}-threads"));
        group.bench_function("arc", |bencher| {
            bencher.iter_custom(|rounds| {
                together(threads, rounds, || drop(black_box(black_box(&arc).clone())))
            });
        });
        group.bench_function("forebay", |bencher| {
            bencher.iter_custom(|rounds| {
                together(threads, rounds, || drop(black_box(black_box(&chunk).pin().unwrap())))
            });
        });
    }
}

fn allocate(criterion: &mut Criterion) {
    let store = Store::builder().memory(64 * MIB).build().unwrap();
    let source: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(256 * KIB).collect();
    let mut group = criterion.benchmark_group("allocate-fill-free");
    group.throughput(Throughput::Bytes(source.len() as u64));
    group.bench_function("vec", |bencher| {
        bencher.iter(|| drop(black_box(black_box(&source).to_vec())))
    });
    group.bench_function("forebay", |bencher| {
        bencher.iter(|| black_box(store.account().chunk_from(black_box(&source)).unwrap()).free());
    });
}

criterion_group!(benches, pin, allocate);
criterion_main!(benches);
