//! Costs follow the work, and not the size of the store or the number of holders.

use forebay::{KIB, Kind, MIB, Store};
use std::time::{Duration, Instant};

const PAGE: usize = 4 * KIB;

fn store(memory: usize) -> Store {
    Store::builder().memory(memory).build().unwrap()
}

/// Replaces random chunks of 4 KiB in stores that hold a quarter more than their budget.
///
/// A fresh store is faster, since its file has no gaps to give back yet. So the clock starts only when
/// each chunk has been replaced three times on average.
pub fn replace_a_chunk() {
    const REPLACEMENTS: usize = 1_000_000;
    let budgets_mib = [16, 256, 4096];
    let micros = budgets_mib.map(|mib| {
        let store = store(mib * MIB);
        let new_chunk = || store.account().chunk_from(&[1; PAGE]).unwrap();
        let mut chunks = Vec::from_iter((0..mib * MIB / PAGE * 5 / 4).map(|_| new_chunk()));
        let mut rng = fastrand::Rng::with_seed(1);
        let count = chunks.len();
        let mut replace = |times| (0..times).for_each(|_| chunks[rng.usize(..count)] = new_chunk());
        replace(3 * count);
        let start = Instant::now();
        replace(REPLACEMENTS);
        start.elapsed().as_secs_f64() * 1e6 / REPLACEMENTS as f64
    });
    let least = micros.into_iter().fold(f64::INFINITY, f64::min);
    let most = micros.into_iter().fold(0.0, f64::max);
    println!(
        "replacing a 4 KiB chunk in {budgets_mib:?} MiB: {micros:.1?} µs, within {:.2} times",
        most / least
    );
}

/// Writes partitions of 900 bytes, of which the index and the data together overfill the budget.
pub fn small_partitions() {
    compare("small partitions near a full budget", 11_000, |count| {
        let store = store(count * 1500);
        let blobs = store.blobs("small").unwrap();
        let start = Instant::now();
        for index in 0..count {
            blobs.get_or_compute(index, |writer| writer.extend_from_slice(&[1; 900])).unwrap();
        }
        start.elapsed()
    });
}

/// Has each holder grow in turn in a store that stays at its mark, and give all back when asked.
pub fn revocable_holders() {
    const ROUNDS: usize = 50;
    compare("revocable holders", 2_000, |count| {
        let store = store(count * 256 * KIB);
        let open = |index| store.account().child(format!("task {index}")).open().unwrap();
        let accounts = Vec::from_iter((0..count).map(open));
        let mut holders =
            Vec::from_iter(accounts.iter().map(|it| it.reservation(Kind::Revocable, "table")));
        let start = Instant::now();
        for _ in 0..ROUNDS {
            for holder in &mut holders {
                if holder.is_revoked() || holder.try_grow(64 * KIB).is_err() {
                    holder.shrink(holder.bytes());
                }
            }
        }
        start.elapsed()
    });
}

/// Prints how much longer `run` takes for ten times the `count`, by the median of five runs of each.
fn compare(what: &str, count: usize, run: impl Fn(usize) -> Duration) {
    let median = |count| {
        let mut times = [(); 5].map(|()| run(count));
        times.sort();
        times[2]
    };
    let few = median(count);
    let many = median(10 * count);
    println!(
        "{what}: {count} take {few:.1?}, and ten times as many {many:.1?}, {:.1} times as long",
        many.div_duration_f64(few)
    );
}
