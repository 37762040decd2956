//! A view of many workers' memory, on made-up reports and on real stores.

use forebay::cluster::{Policy, QueryMemory, Report, Verdict, Victim, View, Worker};
use forebay::{ErrorKind, Executor, Kind, MIB, Store};
use futures_lite::future::{block_on, poll_once};
use std::time::{Duration, Instant};

/// A view, and a clock that each round moves on by a second.
struct Rounds {
    view: View,
    now: Instant,
    sequence: u64,
    ended: Vec<&'static str>,
}

/// A worker's name, whether it is blocked, and what its queries hold.
type Line<'a> = (&'a str, bool, &'a [(&'a str, u64)]);

fn report((name, blocked, queries): Line<'_>, sequence: u64) -> Report {
    let mut report = Report::new(Executor::new(name, 0), sequence);
    report.blocked = blocked;
    report.queries = queries.iter().map(|&(id, held)| QueryMemory::new(id, held, held)).collect();
    report
}

impl Rounds {
    fn new(policy: Policy) -> Self {
        Self { view: View::new(policy), now: Instant::now(), sequence: 0, ended: Vec::new() }
    }

    fn take(&mut self, reports: impl IntoIterator<Item = Report>) -> Verdict {
        self.now += Duration::from_secs(1);
        reports.into_iter().for_each(|report| self.view.record(report, self.now));
        self.view.decide(self.now, |query| !self.ended.contains(&query))
    }

    fn round(&mut self, lines: &[Line<'_>]) -> Verdict {
        self.sequence += 1;
        let sequence = self.sequence;
        self.take(lines.iter().map(|&line| report(line, sequence)))
    }

    /// The queries aborted in so many rounds of the same reports.
    fn aborted(&mut self, rounds: usize, lines: &[Line<'_>]) -> Vec<String> {
        (0..rounds).flat_map(|_| self.round(lines).aborts).map(|abort| abort.query).collect()
    }
}

const NONE: [&str; 0] = [];

#[test]
fn a_query_over_its_limit_in_total_is_aborted_once_and_on_every_worker() {
    let mut rounds = Rounds::new(Policy::default().query_limit(100));
    let lines: [Line; _] =
        [("a", false, &[("big", 60), ("exact", 50)]), ("b", false, &[("big", 41), ("exact", 50)])];
    assert_eq!(rounds.aborted(10, &lines), ["big"]);
    for name in ["a", "b"] {
        let aborts = rounds.view.orders(&Executor::new(name, 0)).aborts;
        assert_eq!(aborts.len(), 1);
        assert!(aborts[0].reason.contains("holds 101 B on 2 workers"), "{aborts:?}");
    }
    let totals =
        rounds.view.summary().queries.into_iter().map(|it| (it.held, it.aborted.is_some()));
    assert_eq!(Vec::from_iter(totals), [(101, true), (100, false)]);
}

#[test]
fn memory_that_has_moved_from_a_silent_worker_is_not_held_against_a_query() {
    let mut rounds = Rounds::new(Policy::default().query_limit(100));
    rounds.round(&[("a", false, &[("q", 90)])]);
    assert_eq!(rounds.aborted(70, &[("b", false, &[("q", 90)])]), NONE);
    let summary = rounds.view.summary();
    assert_eq!((summary.workers.len(), summary.queries[0].held), (1, 90));
}

#[test]
fn late_and_repeated_reports_change_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rounds = Rounds::new(Policy::default().query_limit(100));
    rounds.take([report(("a", false, &[("q", 7)]), 50)]);
    let before = rounds.view.summary();
    for _ in 0..40 {
        let old = report(("a", true, &[("q", 1000)]), random.u64(..=50));
        assert_eq!(rounds.take([old]), Verdict::default());
        assert_eq!(rounds.view.summary(), before);
    }

    let restarted = Executor::new("a", 1);
    rounds.take([Report::new(restarted.clone(), 1), report(("a", false, &[("q", 7)]), 50)]);
    let summary = rounds.view.summary();
    assert_eq!((&summary.workers[0].executor, summary.queries.len()), (&restarted, 0));
}

const BLOCKED: [Line; 2] =
    [("a", true, &[("wide", 30), ("local", 60)]), ("b", false, &[("wide", 80)])];

#[test]
fn each_rule_picks_its_victim_and_only_after_the_patience() {
    let rules = [
        (Victim::Largest, &["wide"][..]),
        (Victim::LargestOnBlocked, &["local"]),
        (Victim::Nobody, &[]),
    ];
    for (rule, victims) in rules {
        let mut rounds = Rounds::new(Policy::default().victim(rule));
        assert_eq!(rounds.aborted(5, &BLOCKED), NONE);
        assert_eq!(rounds.aborted(20, &BLOCKED), victims);
    }
}

#[test]
fn a_worker_that_is_blocked_now_and_then_or_falls_silent_costs_no_query() {
    let mut rounds = Rounds::new(Policy::default());
    for _ in 0..10 {
        assert_eq!(rounds.aborted(4, &BLOCKED), NONE);
        assert_eq!(rounds.aborted(1, &[("a", false, BLOCKED[0].2)]), NONE);
    }
    rounds.round(&BLOCKED);
    assert_eq!(rounds.aborted(50, &BLOCKED[1..]), NONE);
}

#[test]
fn the_next_victim_waits_until_the_last_has_let_go_or_had_its_grace() {
    for (after, wait) in [(&[("wide", 30)][..], 4), (BLOCKED[0].2, 33)] {
        let mut rounds = Rounds::new(Policy::default());
        assert_eq!(rounds.aborted(6, &BLOCKED), ["local"]);
        assert_eq!(rounds.aborted(wait, &[("a", true, after)]), NONE);
        assert_eq!(rounds.aborted(2, &[("a", true, after)]), ["wide"]);
    }
}

#[test]
fn what_an_ended_query_keeps_past_the_grace_is_a_leak_until_it_is_freed() {
    let mut rounds = Rounds::new(Policy::default().grace(Duration::from_secs(3)));
    rounds.ended.push("q");
    let leaks: Vec<_> = (0..6).map(|_| rounds.round(&[("a", false, &[("q", 9)])]).leaks).collect();
    assert_eq!(Vec::from_iter(leaks.iter().map(Vec::len)), [0, 0, 0, 1, 0, 0]);
    assert_eq!((&*leaks[3][0].query, leaks[3][0].bytes), ("q", 9));
    assert_eq!(rounds.view.summary().leaks, leaks[3]);

    rounds.round(&[("a", false, &[])]);
    let summary = rounds.view.summary();
    assert_eq!((summary.leaks.len(), summary.queries.len()), (0, 0));
}

#[test]
fn the_largest_query_gets_the_reserved_room_before_another_is_aborted() {
    let store = Store::builder().memory(16 * MIB).build().unwrap();
    let worker = Worker::with_reserved_room(&store, 6 * MIB).unwrap();
    let mut rounds = Rounds::new(Policy::default().favour_largest(true));
    let mut steps = |count| {
        for _ in 0..count {
            rounds.take([worker.report()]);
            worker.obey(&rounds.view.orders(worker.executor()));
        }
    };
    let [mut large, mut small] = [("large", 6), ("small", 4)].map(|(id, size)| {
        let mut reservation = worker.query(id).reservation(Kind::User, "table");
        reservation.set_bytes(size * MIB).map(|()| reservation).unwrap()
    });
    let mut wish = Box::pin(large.grow_async(5 * MIB, Duration::MAX));
    assert!(block_on(poll_once(&mut wish)).is_none() && worker.report().blocked);
    steps(6);
    block_on(wish).unwrap();
    assert_eq!(small.account().check_aborted().map_err(|error| error.kind()), Ok(()));

    let account = small.account().clone();
    let mut wish = Box::pin(small.grow_async(3 * MIB, Duration::MAX));
    assert!(block_on(poll_once(&mut wish)).is_none());
    steps(7);
    assert_eq!(account.check_aborted().unwrap_err().kind(), ErrorKind::Aborted);
    large.account().check_aborted().unwrap();
}

#[test]
fn a_report_follows_the_ledger_and_survives_serde() {
    let store = Store::builder().memory(16 * MIB).build().unwrap();
    let worker = Worker::new(&store);
    let held = worker.query("q").reserve(MIB).unwrap();
    let first = worker.report();
    assert_eq!(first.queries, [QueryMemory::new("q", MIB as u64, MIB as u64)]);
    assert_eq!((first.limit, first.used, first.blocked), (16 << 20, 1 << 20, false));
    let text = serde_json::to_string(&first).unwrap();
    assert_eq!(serde_json::from_str::<Report>(&text).unwrap(), first);

    drop(held);
    let second = worker.report();
    assert!(second.queries.is_empty() && second.sequence > first.sequence, "{second:?}");
}
