//! Running many seeds on all the cores, and listing those that fail.

use crate::{KIB, Stats, machine};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{thread, time::Duration};

/// A seed that has not ended by then has hung. Most take milliseconds.
const HANG_AFTER: Duration = Duration::from_secs(120);

#[derive(Default, PartialEq)]
pub struct Tally {
    /// How many calls ended in each way, and how often other things happened.
    counts: BTreeMap<String, u64>,
    /// The disk's requests and the store's figures, after each step.
    pub trace: Vec<(u64, Stats)>,
}

impl Tally {
    pub fn add(&mut self, event: impl Into<String>, count: u64) {
        *self.counts.entry(event.into()).or_default() += count;
    }

    pub fn count(&self, event: &str) -> u64 {
        self.counts.get(event).copied().unwrap_or(0)
    }

    /// Adds the events that the machine has counted since it was last asked.
    pub fn add_machine_events(&mut self) {
        let events = machine::with(|machine| std::mem::take(&mut machine.events));
        events.into_iter().flatten().for_each(|(event, count)| self.add(event, count));
    }

    #[track_caller]
    pub fn assert_reached(&self, events: impl IntoIterator<Item = impl AsRef<str>>) {
        for event in events {
            assert!(self.count(event.as_ref()) > 0, "no seed reached `{}`", event.as_ref());
        }
    }
}

pub struct Simulation {
    /// The start of its test's name.
    pub name: &'static str,
    pub run: fn(u64) -> Tally,
    pub usual_seeds: Range<u64>,
    /// Seeds that have found a fault, or reach a rare case. They run with the usual ones.
    pub finders: &'static [u64],
}

impl Simulation {
    /// Runs the usual seeds, and gives their tally. If `FOREBAY_SIMULATE` names other seeds, it runs
    /// those, goes on past a failure, and gives no tally, since they need not reach every case.
    pub fn run_seeds(&self) -> Option<Tally> {
        let chosen = chosen_seeds();
        let usual = || self.usual_seeds.clone().chain(self.finders.iter().copied()).collect();
        let seeds = Mutex::new(chosen.clone().map_or_else(usual, Vec::from_iter).into_iter());
        let total = Mutex::new(Tally::default());
        let failures = Mutex::new(BTreeMap::new());
        let next_seed = || seeds.lock().unwrap().next();
        let run_until_done = || {
            while let Some(seed) = next_seed() {
                match self.run_seed(seed) {
                    Ok(tally) => {
                        let mut total = total.lock().unwrap();
                        tally.counts.into_iter().for_each(|(event, count)| total.add(event, count));
                    }
                    Err(why) => _ = failures.lock().unwrap().insert(seed, why),
                }
                if chosen.is_none() && !failures.lock().unwrap().is_empty() {
                    break;
                }
            }
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(run_until_done)));

        let total = total.into_inner().unwrap();
        println!("{}: {:#?}", self.name, total.counts);
        let failures = failures.into_inner().unwrap();
        let lines = failures.iter().map(|(seed, why)| format!("{} {seed}: {why}\n", self.name));
        assert!(
            failures.is_empty(),
            "{} seeds fail. FOREBAY_SIMULATE=SEED replays one.\n{}",
            failures.len(),
            String::from_iter(lines)
        );
        chosen.is_none().then_some(total)
    }

    /// Runs a seed on a thread of its own, so that neither a hang nor what a panic leaves in
    /// thread-local state can affect the next. An error is the first line of why it failed.
    pub fn run_seed(&self, seed: u64) -> Result<Tally, String> {
        let page_size = [4 * KIB, 4 * KIB, 16 * KIB, 64 * KIB][seed as usize / 2 % 4];
        let page_size = crate::os::page_size().max(page_size);
        let run = self.run;
        let (sender, receiver) = mpsc::channel();
        let builder = thread::Builder::new().name(format!("{} {seed}", self.name));
        let body = move || _ = sender.send(machine::boot(page_size, || run(seed)));
        let thread = builder.spawn(body).unwrap();
        let tally = receiver.recv_timeout(HANG_AFTER);
        if matches!(tally, Err(RecvTimeoutError::Timeout)) {
            return Err("it hangs".into());
        }
        thread.join().map(|()| tally.expect("it was sent")).map_err(|cause| {
            let text = cause.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| cause.downcast_ref::<&str>().copied());
            text.and_then(|it| it.lines().next()).unwrap_or("a planned panic escaped").into()
        })
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let seeds = std::env::var("FOREBAY_SIMULATE").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("FOREBAY_SIMULATE is SEED or START..END");
    Some(match seeds.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    })
}
