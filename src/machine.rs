//! For tests only: the clock, page size, mappings and background threads of a simulated machine.
//! While a thread has one, the store's code on that thread uses it in place of the real ones.

use std::time::{Duration, Instant};
use std::{cell::RefCell, collections::BTreeMap, io, rc::Rc};

pub(crate) struct Machine {
    pub now: Instant,
    pub page_size: usize,
    /// For random choices that change what the store does, so that a run replays.
    pub random: fastrand::Rng,
    /// Whether mappings fail, and how many have.
    pub refuses_mappings: bool,
    pub refused_mappings: usize,
    /// How often each thing that the simulation hopes to reach has happened.
    pub events: BTreeMap<&'static str, u64>,
    worker: Option<Rc<dyn Fn() -> bool>>,
}

thread_local! {
    static MACHINE: RefCell<Option<Machine>> = const { RefCell::new(None) };
}

impl Machine {
    pub fn hire(&mut self, worker: impl Fn() -> bool + 'static) {
        self.worker = Some(Rc::new(worker));
    }
}

/// Runs `body` on a new machine.
pub(crate) fn boot<T>(page_size: usize, body: impl FnOnce() -> T) -> T {
    let (now, worker) = (Instant::now(), None);
    MACHINE.set(Some(Machine {
        now,
        page_size,
        random: fastrand::Rng::with_seed(0),
        refuses_mappings: false,
        refused_mappings: 0,
        events: BTreeMap::new(),
        worker,
    }));
    let outcome = body();
    drop(MACHINE.take());
    outcome
}

/// `None` on a real machine.
pub(crate) fn with<T>(look: impl FnOnce(&mut Machine) -> T) -> Option<T> {
    MACHINE.try_with(|machine| machine.borrow_mut().as_mut().map(look)).ok().flatten()
}

/// Runs one background job, and says whether there was one.
pub(crate) fn work() -> bool {
    with(|machine| machine.worker.clone()).flatten().is_some_and(|worker| worker())
}

/// Lets time pass, and says whether that was simulated.
pub(crate) fn pass(time: Duration) -> bool {
    with(|machine| machine.now += time).is_some()
}

/// Counts an event, so that the simulation can tell that it reaches the code which calls this.
pub(crate) fn count(event: &'static str) {
    with(|machine| *machine.events.entry(event).or_default() += 1);
}

pub(crate) fn check_mapping() -> io::Result<()> {
    let refuse = |machine: &mut Machine| {
        machine.refused_mappings += usize::from(machine.refuses_mappings);
        machine.refuses_mappings
    };
    if with(refuse) == Some(true) { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(()) }
}
