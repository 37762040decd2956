//! Where a task should run, given the tickets of its inputs.
//!
//! The rules are tried in order:
//!
//! 1. If an input's owner is gone, the input is lost and the task cannot run.
//! 2. If an input is bound, the task must run on its owner. Two such owners are a conflict.
//! 3. Otherwise the task prefers the executor that holds the most bytes of its inputs. It accepts
//!    another once it has waited as long as moving the extra bytes there would take. This is known
//!    as delay scheduling.
//!
//! The scheduler says who is alive and how long a task has waited, so there is no clock or I/O
//! here.

use super::{executor::Executor, ticket::Ticket};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

/// Where a task that reads some partitions can run.
///
/// ```
/// use forebay::{Placement, Store};
/// use std::time::Duration;
///
/// let here = Store::builder().executor("here").build()?;
/// let there = Store::builder().executor("there").build()?;
/// let input = here.blobs("input")?.get_or_compute(0, |writer| writer.extend_from_slice(&[7; 1 << 20]))?;
///
/// let alive = [here.executor(), there.executor()];
/// let placement = Placement::of(&[input.ticket()], |owner| alive.contains(&owner), 100_000_000);
/// assert!(placement.allows(here.executor(), Duration::ZERO));
/// assert!(!placement.allows(there.executor(), Duration::ZERO));
/// assert!(placement.allows(there.executor(), Duration::from_secs(1)));
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// No input is bound, and there are no bytes to move.
    Anywhere,
    /// Every input is movable, and one executor is worth waiting for.
    #[non_exhaustive]
    Should {
        /// Holds the most bytes. Of equals, it is the least by `Ord`.
        executor: Executor,
        /// How long to wait for it before taking an executor that holds no input.
        wait: Duration,
        /// The shorter wait before taking each executor that holds some.
        holders: HashMap<Executor, Duration>,
    },
    /// An input is bound to this executor. The task runs there, however long that takes.
    Must(Executor),
    /// The inputs at these two positions are bound to different executors, so none can run it.
    Conflict(usize, usize),
    /// The owners of the inputs at these positions have died or restarted. Compute them again.
    Lost(Vec<usize>),
}

impl Placement {
    /// Places a task that reads `inputs`, in time linear in their number.
    ///
    /// `is_alive` must compare whole executors and not names, since one that has restarted has
    /// lost its data. Lost inputs are reported before a conflict, which recomputing may end.
    ///
    /// A wait is the time that the extra bytes would take to move at `bytes_per_second` (at
    /// least 1), so waiting in vain at most doubles that cost. An input given twice moves once.
    pub fn of(
        inputs: &[Ticket],
        mut is_alive: impl FnMut(&Executor) -> bool,
        bytes_per_second: u64,
    ) -> Self {
        let lost: Vec<_> = (0..inputs.len()).filter(|&at| !is_alive(inputs[at].owner())).collect();
        if !lost.is_empty() {
            return Self::Lost(lost);
        }
        let mut bound = inputs.iter().enumerate().filter(|(_, input)| input.is_bound());
        let Some((first, first_bound)) = bound.next() else {
            return Self::of_movable(inputs, bytes_per_second);
        };
        match bound.find(|(_, input)| input.owner() != first_bound.owner()) {
            Some((second, _)) => Self::Conflict(first, second),
            None => Self::Must(first_bound.owner().clone()),
        }
    }

    /// Places a task whose inputs are all alive and movable.
    fn of_movable(inputs: &[Ticket], bytes_per_second: u64) -> Self {
        let mut seen = HashSet::new();
        let mut bytes_by_owner = HashMap::<_, u64>::new();
        for input in inputs.iter().filter(|input| input.bytes() > 0) {
            if seen.insert((input.owner(), input.dataset_id(), input.index(), input.version())) {
                let bytes = bytes_by_owner.entry(input.owner()).or_default();
                *bytes = bytes.saturating_add(input.bytes());
            }
        }
        // Ties go to the least executor, so that the result does not depend on the map's order.
        let best = bytes_by_owner.iter().max_by_key(|&(&owner, &bytes)| (bytes, Reverse(owner)));
        let Some((&executor, &most_bytes)) = best else {
            return Self::Anywhere;
        };
        let time_to_move = |bytes: u64| {
            let nanos = u128::from(bytes) * 1_000_000_000;
            Duration::from_nanos_u128(nanos.div_ceil(bytes_per_second.max(1).into()))
        };
        // Against the best executor, running on another holder moves only the difference more.
        let holders = (bytes_by_owner.iter())
            .map(|(&owner, &bytes)| (owner.clone(), time_to_move(most_bytes - bytes)))
            .collect();
        Self::Should { executor: executor.clone(), wait: time_to_move(most_bytes), holders }
    }

    /// Whether a task that has `waited` so long may start on `candidate`, in constant time.
    ///
    /// No wait, not even [`Duration::MAX`], lets a task leave a bound input.
    pub fn allows(&self, candidate: &Executor, waited: Duration) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Should { wait, holders, .. } => waited >= *holders.get(candidate).unwrap_or(wait),
            Self::Must(executor) => candidate == executor,
            Self::Conflict(..) | Self::Lost(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At this rate a byte takes a millisecond.
    const RATE: u64 = 1000;

    fn executor(name: &str) -> Executor {
        Executor::new(name, 1)
    }

    fn ticket(owner: &str, partition: u64, bytes: u64, bound: bool) -> Ticket {
        Ticket { owner: executor(owner), dataset: 1, partition, version: 1, bytes, bound }
    }

    fn movable(owner: &str, partition: u64, bytes: u64) -> Ticket {
        ticket(owner, partition, bytes, false)
    }

    fn bound(owner: &str, partition: u64) -> Ticket {
        ticket(owner, partition, 0, true)
    }

    fn place(inputs: &[Ticket]) -> Placement {
        Placement::of(inputs, |_| true, RATE)
    }

    fn preferred(placement: Placement) -> (Executor, Duration) {
        let Placement::Should { executor, wait, .. } = placement else { panic!("{placement:?}") };
        (executor, wait)
    }

    #[test]
    fn a_task_with_nothing_to_move_runs_anywhere() {
        assert_eq!(place(&[]), Placement::Anywhere);
        assert_eq!(place(&[movable("a", 0, 0)]), Placement::Anywhere);
        assert!(Placement::Anywhere.allows(&executor("b"), Duration::ZERO));
    }

    #[test]
    fn the_wait_is_the_time_to_move_the_extra_bytes() {
        let placement = place(&[movable("a", 0, 300), movable("b", 1, 400), movable("a", 2, 200)]);
        assert!(placement.allows(&executor("a"), Duration::ZERO));
        for (name, millis) in [("b", 100), ("c", 500)] {
            assert!(!placement.allows(&executor(name), Duration::from_millis(millis - 1)));
            assert!(placement.allows(&executor(name), Duration::from_millis(millis)));
        }
        assert_eq!(preferred(placement), (executor("a"), Duration::from_millis(500)));
    }

    #[test]
    fn equal_holders_need_no_wait_and_their_order_does_not_matter() {
        let placement = place(&[movable("b", 0, 10), movable("a", 0, 10)]);
        assert_eq!(placement, place(&[movable("a", 0, 10), movable("b", 0, 10)]));
        assert!(placement.allows(&executor("b"), Duration::ZERO));
        assert_eq!(preferred(placement).0, executor("a"));
    }

    #[test]
    fn an_input_given_twice_counts_once() {
        let placement = place(&[movable("a", 0, 30), movable("a", 0, 30), movable("b", 0, 40)]);
        assert_eq!(preferred(placement), (executor("b"), Duration::from_millis(40)));
    }

    #[test]
    fn extreme_sizes_and_rates_do_not_overflow() {
        let inputs = [movable("a", 0, u64::MAX), movable("a", 1, u64::MAX)];
        let wait = |rate| preferred(Placement::of(&inputs, |_| true, rate)).1;
        assert_eq!(wait(0), Duration::from_secs(u64::MAX));
        assert_eq!(wait(u64::MAX), Duration::from_secs(1));
    }

    #[test]
    fn a_bound_input_outweighs_any_movable_one() {
        let placement = place(&[movable("a", 0, u64::MAX), bound("b", 1), bound("b", 2)]);
        assert_eq!(placement, Placement::Must(executor("b")));
        assert!(placement.allows(&executor("b"), Duration::ZERO));
        assert!(!placement.allows(&Executor::new("b", 2), Duration::MAX));
    }

    #[test]
    fn inputs_bound_to_two_executors_conflict() {
        let inputs = [movable("c", 0, 1), bound("a", 1), bound("a", 2), bound("b", 3)];
        assert_eq!(place(&inputs), Placement::Conflict(1, 3));
    }

    #[test]
    fn a_death_or_a_restart_loses_inputs_and_that_comes_before_a_conflict() {
        let alive = [executor("a"), Executor::new("restarted", 2)];
        let inputs = [bound("a", 0), bound("restarted", 1), movable("dead", 2, 0)];
        let placement = Placement::of(&inputs, |owner| alive.contains(owner), RATE);
        assert_eq!(placement, Placement::Lost(vec![1, 2]));
    }

    #[test]
    fn endless_waiting_allows_exactly_the_executors_that_move_nothing_bound_or_lost() {
        let names = ["a", "b", "c", "dead"];
        for seed in 0..1000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let inputs: Vec<_> = (0..random.u64(..5))
                .map(|at| ticket(names[random.usize(..4)], at, random.u64(..9), random.bool()))
                .collect();
            let is_alive = |owner: &Executor| owner.name() != "dead";
            let placement = Placement::of(&inputs, is_alive, RATE);
            for candidate in names.map(executor) {
                let readable = inputs.iter().all(|input| {
                    is_alive(input.owner()) && (!input.is_bound() || *input.owner() == candidate)
                });
                assert_eq!(placement.allows(&candidate, Duration::MAX), readable, "seed {seed}");
            }
        }
    }
}
