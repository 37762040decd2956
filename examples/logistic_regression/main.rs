//! Trains a logistic regression on cached records that take more memory than the budget.
//!
//! Gradient descent reads the same points in every iteration. They are plain structs, so they are
//! cached as a dataset of `Pod` records and read in place, with no decoding. The store keeps what
//! fits in memory, and reads the rest from disk on each pass. `model.rs` has the mathematics.
//!
//! `cargo run --release --example logistic_regression`

mod model;

use bytesize::ByteSize;
use forebay::{MIB, Result, Store};
use model::{Point, TRUTH, Vector};

const PARTITIONS: usize = 8;
const ITERATIONS: usize = 25;
const LEARNING_RATE: f64 = 16.0;

/// Runs gradient descent, and returns the weights that it has learnt.
fn train(store: &Store, points_per_partition: usize) -> Result<Vector> {
    // The scope frees its datasets when it is dropped, also on an early return.
    let job = store.scope("training")?;
    let points = job.dataset("points").pods::<Point>()?;
    let step = LEARNING_RATE / (PARTITIONS * points_per_partition) as f64;

    let mut weights = Vector::default();
    for _ in 0..ITERATIONS {
        let mut gradient = Vector::default();
        for index in 0..PARTITIONS {
            // The closure runs only in the first iteration. Later ones find the partition cached.
            let partition = points.get_or_compute(index, |writer| {
                let mut generated = model::points(index as u64).take(points_per_partition);
                generated.try_for_each(|point| writer.push(&point))
            })?;
            gradient = model::add_cached_gradients(&partition, &weights, gradient)?;
        }
        weights = std::array::from_fn(|feature| weights[feature] - step * gradient[feature]);
    }
    Ok(weights)
}

fn main() -> Result<()> {
    let store = Store::builder().memory(32 * MIB).build()?;
    let points_per_partition = 60_000;
    let weights = train(&store, points_per_partition)?;

    println!("{:>7} {:>7}", "true", "learnt");
    for (truth, weight) in TRUTH.iter().zip(weights) {
        println!("{truth:>7.2} {weight:>7.2}");
    }
    let stats = store.stats();
    let size = |bytes: usize| ByteSize(bytes as u64);
    println!(
        "\n{ITERATIONS} iterations over {} of points used at most {} and read {} from disk.",
        size(PARTITIONS * points_per_partition * size_of::<Point>()),
        size(stats.peak),
        ByteSize(stats.disk_bytes_read),
    );
    println!("After the job's scope ended, {} chunks are left.", stats.chunks);
    Ok(())
}

#[test]
fn training_finds_the_true_weights_whatever_the_budget() -> Result<()> {
    let small = Store::builder().memory(forebay::MIN_MEMORY).build()?;
    let weights = train(&small, 6000)?;
    assert!(small.stats().disk_bytes_read > 0);
    assert_eq!(weights, train(&Store::builder().memory(64 * MIB).build()?, 6000)?);
    for (weight, truth) in weights.iter().zip(TRUTH) {
        assert!((weight - truth).abs() < 0.1, "{weights:?}");
    }
    Ok(())
}
