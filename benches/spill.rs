//! Spilling and reloading, against raw direct I/O in 4 MiB requests. Both use `TMPDIR`.

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use forebay::{Blob, MIB, Store, TempSpillFile};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

const REQUEST: usize = 4 * MIB;
const TOTAL: usize = 1024 * MIB;
const BUDGET: usize = 64 * MIB;

fn write_raw(block: &[u8]) -> TempSpillFile {
    let file = TempSpillFile::new_in(std::env::temp_dir()).unwrap();
    (0..TOTAL)
        .step_by(REQUEST)
        .for_each(|at| file.as_file().write_all_at(block, at as u64).unwrap());
    file
}

/// Ends with every byte on disk and none in memory, as the raw file does.
fn write_blob(block: &[u8]) -> (Store, Blob) {
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let mut writer = store.blobs("spilled").unwrap().writer(0).unwrap();
    (0..TOTAL / REQUEST).for_each(|_| writer.append(block).unwrap());
    let blob = writer.finish().unwrap();
    store.account().spill().unwrap();
    (store, blob)
}

/// Times `work` alone, and runs `after` between rounds.
fn timed<T>(rounds: u64, mut work: impl FnMut() -> T, after: impl Fn(T)) -> Duration {
    let round = |_| {
        let began = Instant::now();
        let made = work();
        let took = began.elapsed();
        after(made);
        took
    };
    (0..rounds).map(round).sum()
}

fn spill(criterion: &mut Criterion) {
    let mut block = memmap2::MmapMut::map_anon(REQUEST).unwrap();
    fastrand::fill(&mut block);
    let mut group = criterion.benchmark_group("spill");
    group
        .throughput(Throughput::Bytes(TOTAL as u64))
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10);

    group.bench_function("write/raw", |bencher| {
        bencher.iter_custom(|rounds| timed(rounds, || write_raw(&block), drop))
    });
    group.bench_function("write/forebay", |bencher| {
        bencher.iter_custom(|rounds| timed(rounds, || write_blob(&block), drop))
    });

    let (raw, (store, blob)) = (write_raw(&block), write_blob(&block));
    group.bench_function("read/raw", |bencher| {
        bencher.iter(|| {
            (0..TOTAL)
                .step_by(REQUEST)
                .for_each(|at| raw.as_file().read_exact_at(&mut block, at as u64).unwrap())
        });
    });
    group.bench_function("read/forebay", |bencher| {
        let read = || blob.chunks().unwrap().for_each(|pin| drop(black_box(pin.unwrap())));
        bencher.iter_custom(|rounds| timed(rounds, read, |()| store.account().spill().unwrap()));
    });
}

criterion_group!(benches, spill);
criterion_main!(benches);
