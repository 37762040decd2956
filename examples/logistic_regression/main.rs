//! Trains a logistic regression on cached records that take more than the budget.
//!
//! `cargo run --release --example logistic_regression`

mod model;

use bytesize::ByteSize;
use forebay::{MIB, Result, Store};
use model::{Point, TRUTH, Vector};

const PARTITIONS: usize = 8;
const ITERATIONS: usize = 25;
const LEARNING_RATE: f64 = 16.0;

/// Gradient descent. The first iteration makes the points, and the others find them cached.
fn train(store: &Store, partition_points: usize) -> Result<Vector> {
    let job = store.scope("training")?;
    let points = job.dataset("points").pods::<Point>()?;
    let step = LEARNING_RATE / (PARTITIONS * partition_points) as f64;

    let mut weights = Vector::default();
    for _ in 0..ITERATIONS {
        let mut gradient = Vector::default();
        for index in 0..PARTITIONS {
            let partition = points.get_or_compute(index, |writer| {
                let mut made = model::points(index as u64).take(partition_points);
                made.try_for_each(|point| writer.push(&point))
            })?;
            gradient = model::add_cached_gradients(&partition, &weights, gradient)?;
        }
        weights = std::array::from_fn(|at| weights[at] - step * gradient[at]);
    }
    Ok(weights)
}

fn main() -> Result<()> {
    let (store, partition_points) = (Store::builder().memory(32 * MIB).build()?, 60_000);
    let weights = train(&store, partition_points)?;

    println!("{:>7} {:>7}", "true", "learnt");
    for (truth, weight) in TRUTH.iter().zip(weights) {
        println!("{truth:>7.2} {weight:>7.2}");
    }
    let (stats, size) = (store.stats(), |bytes: usize| ByteSize(bytes as u64));
    println!(
        "\n{ITERATIONS} iterations over {} of points used at most {} and read {} from disk.",
        size(PARTITIONS * partition_points * size_of::<Point>()),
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
