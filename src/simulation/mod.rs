//! Whole stores on a simulated disk, clock and thread, beside plain models. A seed decides all.
//!
//! There are three simulations. The `world` takes steps of every kind while the disk fails, and checks
//! the accounts after each. The `company` runs jobs together that have passed alone, and all must finish.
//! The `keyed_cache` crashes a cache's folder and opens it again.
//!
//! `FOREBAY_SIMULATE=0..100000 cargo test --release --lib simulation` runs other seeds.

mod background;
mod checks;
mod chunks;
mod company;
mod disk;
mod jobs;
#[cfg(feature = "keyed")]
mod keyed_cache;
mod memory;
mod seeds;
mod shapes;
mod tables;
mod task;
mod waiting;
mod world;

use seeds::Simulation;

const WORLD: Simulation = Simulation {
    name: "world",
    run: world::World::run,
    usual_seeds: 0..150,
    // A write that fails for a waiting grow, read-ahead on large pages, a damaged directory, and waiters
    // that need both a refund and the memory of an index or of paused work.
    finders: &[15_107, 15_687, 1564, 1900, 7076, 18_514, 48_112],
};

const COMPANY: Simulation = Simulation {
    name: "company",
    run: company::run,
    usual_seeds: 0..120,
    // Writers and a shuffle at the edge of their memory, a list that is not yet polled for, and used-up loans.
    finders: &[
        803, 3583, 16_807, 25_093, 49_258, 255, 5127, 41_017, 55_363, 95_380, 99_342, 91_474,
        96_509, 99_388, 5809,
    ],
};

#[cfg(feature = "keyed")]
const KEYED_CACHE: Simulation =
    Simulation { name: "keyed_cache", run: keyed_cache::run, usual_seeds: 0..100, finders: &[] };

#[cfg(feature = "keyed")]
#[test]
fn keyed_cache_has_the_right_value_or_none_after_any_crash() {
    let Some(tally) = KEYED_CACHE.run_seeds() else { return };
    tally.assert_reached(["changed", "change failed", "found after a restart"]);
}

#[test]
fn world_gives_the_models_data_or_a_promised_error_at_every_step() {
    let Some(tally) = WORLD.run_seeds() else { return };
    let failures = ["OutOfMemory", "DiskFull", "Io", "Corrupt", "Aborted", "Revoked", "Panic"];
    tally.assert_reached(failures);
    tally.assert_reached(["job finished", "job failed", "job dropped"]);
    let failed: u64 = failures.into_iter().map(|it| tally.count(it)).sum();
    assert!(tally.count("Ok") > 3 * failed, "too much fails");
}

#[test]
fn company_finishes_every_job_that_finishes_alone() {
    let Some(tally) = COMPANY.run_seeds() else { return };
    tally.assert_reached(jobs::JobKind::ALL.map(|kind| format!("finished: {kind:?}")));
    tally.assert_reached(shapes::Shape::ALL.map(|shape| format!("finished: {shape:?}")));
    tally.assert_reached([
        "too large alone",
        "job dropped",
        "call cancelled",
        "admission refused",
        "memory taken back",
        "step alone",
        "holder revoked",
        "index of blocks spilled",
        "index of a dataset spilled",
    ]);
    let kept = tally.count("job kept");
    assert!(kept > 3 * tally.count("too large alone"), "too few jobs are kept");
    assert!(kept > 10 * tally.count("crowded out by callers"), "too many jobs are excused");
}

#[test]
fn a_seed_replays_exactly() {
    for simulation in [WORLD, COMPANY] {
        let traces = || Vec::from_iter((0..12).map(|seed| simulation.run_seed(seed).unwrap()));
        let first = traces();
        assert!(first == traces() && first[0] != first[1]);
    }
}
