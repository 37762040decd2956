//! Comparing two ways to do one job.

// Each benchmark uses its own part of this.
#![allow(dead_code)]

mod timing;

use criterion::{Criterion, SamplingMode};
use std::time::Duration;
pub use timing::*;

/// Criterion's settings for every benchmark here.
pub fn settings() -> Criterion {
    Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
}

/// Has criterion time both sides, then prints Forebay's speed as a multiple of the baseline's.
pub fn compare(
    criterion: &mut Criterion,
    name: &str,
    mut baseline: impl FnMut(u64) -> Duration,
    mut forebay: impl FnMut(u64) -> Duration,
) {
    let mut chosen = false;
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    group.bench_function("baseline", |bencher| bencher.iter_custom(&mut baseline));
    group.bench_function("forebay", |bencher| {
        chosen = true;
        bencher.iter_custom(&mut forebay);
    });
    if chosen {
        println!("{name}: {:.3} times the baseline's speed\n", median_ratio(baseline, forebay));
    }
}
