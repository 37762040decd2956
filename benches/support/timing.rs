//! Timing rounds of work, and the ratio of two such timings.

// Each benchmark uses its own part of this.
#![allow(dead_code)]

use std::hint::black_box;
use std::time::{Duration, Instant};

/// Times a given number of rounds of `work`.
pub fn rounds<T>(mut work: impl FnMut() -> T) -> impl FnMut(u64) -> Duration {
    move |count| {
        let began = Instant::now();
        (0..count).for_each(|_| drop(black_box(work())));
        began.elapsed()
    }
}

/// As `rounds`, with an untimed step after each, which also drops what the round made.
pub fn rounds_then<T>(
    mut work: impl FnMut() -> T,
    mut after: impl FnMut(T),
) -> impl FnMut(u64) -> Duration {
    let mut round = move |_| {
        let began = Instant::now();
        let made = work();
        let took = began.elapsed();
        after(made);
        took
    };
    move |count| (0..count).map(&mut round).sum()
}

/// Times `threads` threads that start together, each doing the rounds of the work that it made.
pub fn together<W: FnMut()>(
    threads: usize,
    make: impl Fn() -> W + Sync,
) -> impl FnMut(u64) -> Duration {
    move |count| {
        let start = std::sync::Barrier::new(threads);
        let run = || {
            let mut timed = rounds(make());
            start.wait();
            timed(count)
        };
        std::thread::scope(|scope| {
            let runs: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
            runs.into_iter().map(|run| run.join().unwrap()).max().unwrap()
        })
    }
}

/// The time of `first` over that of `second`. A shared machine drifts by more than most targets
/// allow, so the two take short turns, and this is the median over the pairs.
pub fn median_ratio(
    mut first: impl FnMut(u64) -> Duration,
    mut second: impl FnMut(u64) -> Duration,
) -> f64 {
    let turn = (0..32)
        .map(|power| 1 << power)
        .find(|&count| first(count) > Duration::from_millis(5))
        .unwrap_or(1);
    let (began, mut ratios) = (Instant::now(), Vec::new());
    while ratios.len() < 7 || began.elapsed() < Duration::from_secs(3) {
        ratios.push(first(turn).div_duration_f64(second(turn)));
    }
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}
