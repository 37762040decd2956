//! Made-up labelled points, and the gradient of the logistic loss over them.

use bytemuck::{Pod, Zeroable};
use forebay::{PodPartition, Result, Tag};
use std::array;

pub type Vector = [f64; 10];

/// The weights that label the points, which training should find again.
pub const TRUTH: Vector = [1.5, -2.0, 0.5, 0.0, 1.0, -1.0, 2.0, -0.5, 0.25, -1.5];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Point {
    features: Vector,
    /// 0 or 1.
    label: f64,
}

impl Tag for Point {
    fn tag() -> String {
        "logistic_regression.Point.v1".into()
    }
}

/// Endless points. A seed always gives the same ones.
pub fn points(seed: u64) -> impl Iterator<Item = Point> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let features = array::from_fn(|_| random.f64() * 2.0 - 1.0);
        Point { features, label: f64::from(random.f64() < probability(&TRUTH, &features)) }
    })
}

fn probability(weights: &Vector, features: &Vector) -> f64 {
    let margin: f64 = weights.iter().zip(features).map(|(weight, feature)| weight * feature).sum();
    1.0 / (1.0 + (-margin).exp())
}

/// Adds the gradient at each point to `sum`.
pub fn add_gradients(points: &[Point], weights: &Vector, mut sum: Vector) -> Vector {
    for point in points {
        let error = probability(weights, &point.features) - point.label;
        sum = array::from_fn(|at| sum[at] + error * point.features[at]);
    }
    sum
}

/// The same over a cached partition, whose blocks are slices of the store's own memory.
pub fn add_cached_gradients(
    points: &PodPartition<Point>,
    weights: &Vector,
    sum: Vector,
) -> Result<Vector> {
    points.blocks()?.try_fold(sum, |sum, block| Ok(add_gradients(&block?, weights, sum)))
}
