//! A whole store on a simulated disk, clock and thread, beside a plain model. A seed decides all.
//!
//! `FOREBAY_SIMULATE=0..100000 cargo test --release --lib simulation` runs other seeds.

mod checks;
mod chunks;
mod disk;
mod memory;
mod tables;
mod waiting;
mod world;

use std::ops::Range;
use std::panic::{catch_unwind, resume_unwind};
use world::{Tally, World};

/// Seeds that reach rare cases: a write that fails for a waiting grow, and read-ahead on large pages.
const FINDERS: [u64; 4] = [15_107, 15_687, 1564, 1900];

fn run(seed: u64) -> Tally {
    let page_size = [4 << 10, 4 << 10, 16 << 10, 64 << 10][seed as usize / 2 % 4];
    let page_size = crate::os::page_size().max(page_size);
    catch_unwind(|| crate::machine::boot(page_size, || World::run(seed))).unwrap_or_else(|cause| {
        eprintln!("To replay: FOREBAY_SIMULATE={seed}..{}", seed + 1);
        resume_unwind(cause)
    })
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("FOREBAY_SIMULATE").ok()?;
    let (start, end) = range.split_once("..").expect("FOREBAY_SIMULATE is START..END");
    Some(start.parse().unwrap()..end.parse().unwrap())
}

#[test]
fn every_step_gives_the_models_data_or_a_promised_error() {
    let (chosen, mut all) = (chosen_seeds(), Tally::default());
    let seeds = chosen.clone().map_or_else(|| (0..150).chain(FINDERS).collect(), Vec::from_iter);
    seeds.into_iter().for_each(|seed| all.add(&run(seed)));
    println!("{:#?}", all.outcomes);
    if chosen.is_none() {
        for outcome in ["OutOfMemory", "DiskFull", "Io", "Corrupt", "Aborted", "Revoked", "Panic"] {
            assert!(all.outcomes.contains_key(outcome), "no step ended in {outcome}");
        }
        assert!(all.outcomes["Ok"] * 4 > all.outcomes.values().sum::<u64>() * 3, "too much fails");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let traces = || Vec::from_iter((0..12).map(|seed| run(seed).trace));
    let first = traces();
    assert!(first == traces() && first[0] != first[1]);
}
