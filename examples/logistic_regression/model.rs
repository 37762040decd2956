//! Made-up labelled points, and the gradient of the logistic loss over them.
//!
//! Only [`add_cached_gradients`] reads from a store. It runs the same loop as [`add_gradients`]
//! does on a slice, so `benches/records.rs` uses the two to measure what caching costs.

use bytemuck::{Pod, Zeroable};
use forebay::{PodPartition, Result, Tag};
use std::array;

/// One number for each feature: a point's features, the weights, or a gradient.
pub type Vector = [f64; 10];

/// The weights that label the points, which training should find again.
pub const TRUTH: Vector = [1.5, -2.0, 0.5, 0.0, 1.0, -1.0, 2.0, -0.5, 0.25, -1.5];

/// A training example. It is `Pod`, so the store can keep it as plain bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Point {
    features: Vector,
    /// 0 or 1.
    label: f64,
}

// A tag names the records' layout, so that a dataset is never read as another type.
impl Tag for Point {
    fn tag() -> String {
        "logistic_regression.Point.v1".into()
    }
}

/// Returns an endless series of random points. A seed always gives the same ones.
pub fn points(seed: u64) -> impl Iterator<Item = Point> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let features = array::from_fn(|_| random.f64() * 2.0 - 1.0);
        Point { features, label: f64::from(random.f64() < probability(&TRUTH, &features)) }
    })
}

/// The probability that a model with these weights gives to the label 1.
fn probability(weights: &Vector, features: &Vector) -> f64 {
    let margin: f64 = weights.iter().zip(features).map(|(weight, feature)| weight * feature).sum();
    1.0 / (1.0 + (-margin).exp())
}

/// Returns `sum` plus the gradient of the loss at each of `points`.
pub fn add_gradients(points: &[Point], weights: &Vector, mut sum: Vector) -> Vector {
    for point in points {
        let error = probability(weights, &point.features) - point.label;
        sum = array::from_fn(|index| sum[index] + error * point.features[index]);
    }
    sum
}

/// Does the same for a cached partition. Each block is a slice of the store's own memory, which
/// stays pinned there until the block is dropped.
pub fn add_cached_gradients(
    points: &PodPartition<Point>,
    weights: &Vector,
    sum: Vector,
) -> Result<Vector> {
    points.blocks()?.try_fold(sum, |sum, block| Ok(add_gradients(&block?, weights, sum)))
}
