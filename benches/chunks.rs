//! Chunks against what they replace: a pin against an `Arc`, a chunk against a `Vec`.

mod support;

use criterion::{Criterion, criterion_group, criterion_main};
use forebay::{KIB, MIB, Store};
use std::hint::black_box;
use std::sync::Arc;

fn pin(criterion: &mut Criterion) {
    let store = Store::builder().memory(64 * MIB).build().unwrap();
    let chunk = store.account().chunk_from(&[1; 8 * KIB]).unwrap();
    let arc: Arc<[u8]> = Arc::new([1; 8 * KIB]);
    for threads in [1, 2] {
        support::compare(
            criterion,
            &format!("pin-on-{threads}-threads"),
            support::together(threads, || || drop(black_box(black_box(&arc).clone()))),
            support::together(threads, || || drop(black_box(black_box(&chunk).pin().unwrap()))),
        );
    }
}

fn allocate(criterion: &mut Criterion) {
    let store = Store::builder().memory(64 * MIB).build().unwrap();
    // Some processors copy many times slower when source and target have nearly the same offset
    // in their pages, as two neighbouring allocations do. So the source starts half a page on.
    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(260 * KIB).collect();
    let source = &bytes[2 * KIB..][..256 * KIB];
    let chunk = || store.account().chunk_from(black_box(source)).unwrap().free();
    support::compare(
        criterion,
        "allocate-fill-free",
        support::rounds(|| black_box(source).to_vec()),
        support::rounds(chunk),
    );
}

criterion_group! { name = benches; config = support::settings(); targets = pin, allocate }
criterion_main!(benches);
