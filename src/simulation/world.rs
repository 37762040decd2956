//! One run: its store, its model, and the choice of each step.

use super::checks::check_empty;
use super::disk::{Disk, Fault};
use super::seeds::Tally;
use super::waiting;
use super::{background::BackgroundJob, chunks::Chunks, memory::Memory, tables::Tables};
use crate::{Dataset, KIB, MIB, MIN_MEMORY, Store, machine};
use fastrand::Rng;
use std::time::Duration;

const STEPS: usize = 60;
pub const AMPLE: usize = 2 * MIB;

/// What every kind of step uses.
pub struct Stage {
    pub rng: Rng,
    pub store: Store,
    pub disk: Disk,
    pub has_quota: bool,
    /// Whether the model holds so much that a request may rightly find no room.
    pub is_tight: bool,
    /// Whether this step may take usage past the limit.
    pub overdraws: bool,
    pub tally: Tally,
}

pub struct World {
    pub stage: Stage,
    pub chunks: Chunks,
    pub tables: Tables,
    pub memory: Memory,
    pub job: BackgroundJob,
    /// Whether some of its steps are those of a job.
    has_jobs: bool,
    /// Whether some of its steps are those of waiting futures.
    has_waiters: bool,
    /// Each dataset, and the unevictable bytes that it had when it was empty.
    pub datasets: Vec<(Dataset, usize)>,
}

impl World {
    pub fn run(seed: u64) -> Tally {
        let mut world = Self::new(seed);
        let faults = if world.stage.rng.u8(..3) == 0 { Fault::ALL.len() } else { Fault::HARMLESS };
        for _ in 0..STEPS {
            world.change_weather(&Fault::ALL[..faults]);
            world.step();
        }
        world.end()
    }

    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (disk, has_quota) = (Disk::new(rng.fork()), rng.u8(..6) == 0);
        let store = Store::builder().memory(MIN_MEMORY).spill_file(disk.clone());
        let store = if has_quota { store.disk_quota(rng.u64(..1 << 20)) } else { store };
        let store = store.threads(seed as usize % 2).spawn_with(|_| Ok(())).build().unwrap();
        store.account().set_limit(MIB);
        let (chunks, tables) = (Chunks::new(&store), Tables::new(&store, &mut rng));
        let (memory, datasets) = (Memory::new(&store), store.inspect_datasets(|it| it).into_iter());
        let datasets = datasets.map(|it| (it.clone(), it.account().used())).collect();
        let (is_tight, overdraws, tally) = Default::default();
        let stage = Stage { rng, store, disk, has_quota, is_tight, overdraws, tally };
        Self {
            stage,
            chunks,
            tables,
            memory,
            datasets,
            job: BackgroundJob::default(),
            has_jobs: seed % 5 == 3,
            has_waiters: seed % 3 == 1,
        }
    }

    fn change_weather(&mut self, faults: &[Fault]) {
        let Stage { rng, disk, .. } = &mut self.stage;
        match rng.u8(..16) {
            0 | 1 => disk.state().weather = Some((*rng.choice(faults).unwrap(), rng.u32(2..6))),
            2 | 3 => disk.state().weather = None,
            4 => _ = machine::pass(Duration::from_millis(rng.u64(..400))),
            _ => {}
        }
        machine::with(|machine| machine.refuses_mappings = rng.u8(..12) == 0);
    }

    fn step(&mut self) {
        let (before, Self { stage, chunks, tables, memory, job, has_jobs, has_waiters, .. }) =
            (self.stage.store.stats(), &mut *self);
        let held = stage.unevictable() + chunks.pinned_bytes() + tables.open_scans() * 256 * KIB;
        let held = held + job.pinned_bytes();
        (stage.is_tight, stage.overdraws) = (held + 640 * KIB > before.limit, false);
        match stage.rng.u8(..10) {
            _ if *has_jobs && stage.rng.u8(..3) > 0 => job.step(stage),
            0..=3 => chunks.step(stage),
            4..=7 => tables.step(stage),
            _ if *has_waiters && stage.rng.bool() => waiting::step(stage),
            _ => memory.step(stage),
        }
        self.check_limit(before);
        // Otherwise jobs stay queued, and run among later steps.
        let is_settled = self.stage.rng.bool();
        while is_settled && machine::work() {}
        self.recount(is_settled);
        // An idle buffer that another step has spilled reports a fault only in its own next call.
        if is_settled && self.tables.open_scans() == 0 && !self.has_buffer_or_job() {
            self.stage.forget_faults();
        }
        let Stage { disk, store, tally, .. } = &mut self.stage;
        tally.trace.push((disk.state().trace, store.stats()));
    }

    /// With the faults over and room to spare, all that is not damaged is there. Then all goes.
    fn end(self) -> Tally {
        let Self { mut stage, mut chunks, mut tables, memory, mut job, datasets, .. } = self;
        stage.disk.state().weather = None;
        machine::with(|machine| machine.refuses_mappings = false);
        job.close();
        drop((memory, datasets));
        chunks.let_go();
        tables.let_go();
        stage.store.account().set_limit(AMPLE);
        while machine::work() {}
        stage.forget_faults();
        stage.is_tight = false;
        chunks.read_all(&mut stage);
        tables.read_all(&mut stage);
        drop((chunks, tables));
        if stage.tally.count("Panic") > 0 {
            // Disk space that is freed during a panic is discarded only when more is freed.
            let _chunk = stage.store.account().chunk_from(b"one more").unwrap();
            _ = stage.store.account().spill();
        }
        check_empty(&stage.store, &stage.disk);
        stage.tally.add_machine_events();
        stage.tally
    }
}
