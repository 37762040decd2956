//! Typed partitions against the heap: size, resident memory, iterating, freeing and spilling.

#[allow(dead_code)]
#[path = "../examples/pagerank/graph.rs"]
mod graph;
#[path = "../examples/logistic_regression/model.rs"]
mod model;
mod support;

use criterion::Criterion;
use forebay::{GIB, Lists, MIB, Scope, Store};
use graph::{Graph, GraphBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};
use std::{collections::HashMap, hint::black_box, process::Command};
use support::{compare, rounds};

const VERTICES: u32 = 6_250_000;
const MEAN_DEGREE: usize = 8;
const POINTS: usize = 2_000_000;
const ITERATIONS: u32 = 2;
/// Names the one job of a child process, whose resident size no other job has touched.
const JOB: &str = "FOREBAY_BENCH_JOB";

/// Calls `each` with the adjacency lists of a random graph of 50 million edges.
fn generate(mut each: impl FnMut(u32, &[u32])) {
    let (mut random, mut targets) = (fastrand::Rng::with_seed(1), Vec::new());
    for source in 0..VERTICES {
        targets.clear();
        targets.extend((0..random.usize(1..2 * MEAN_DEGREE)).map(|_| random.u32(..VERTICES)));
        each(source, &targets);
    }
}

/// A size of this process, in MiB: `VmRSS` is the resident size, and `VmHWM` its peak.
fn status(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn store(memory: usize) -> Store {
    Store::builder().memory(memory).build().unwrap()
}

/// The size of the graph and the time to free it, cached and in a map with no spare capacity.
fn hold_and_free() {
    let (store, before) = (store(GIB), status("VmRSS"));
    let lists: Lists<u32, u32> = store.dataset("graph").lists().unwrap();
    let (mut writer, mut payload) = (lists.writer(0).unwrap(), 0);
    generate(|source, targets| {
        writer.push(&source, targets).unwrap();
        payload += size_of_val(&source) + size_of_val(targets) + size_of::<u32>();
    });
    writer.finish().unwrap();
    let cached = status("VmRSS") - before;
    let ratio = lists.size().cached_bytes as f64 / payload as f64;
    println!("adjacency lists: cached in {ratio:.4} times their payload and 32-bit offsets");

    let free = timed(|| lists.free());
    std::thread::sleep(Duration::from_secs(1));
    let left = status("VmRSS") - before;

    let (mut map, before) = (HashMap::new(), status("VmRSS"));
    generate(|source, targets| drop(map.insert(source, targets.to_vec())));
    let mapped = status("VmRSS") - before;
    let dropping = timed(|| drop(black_box(map)));
    println!(
        "resident graph: {cached:.0} MiB, {:.3} times the map's {mapped:.0} MiB",
        cached / mapped
    );
    println!(
        "free: {free:.1?}, {:.0} times faster than the map's {dropping:.1?}; \
         {left:.1} MiB is resident a second later\n",
        dropping.div_duration_f64(free)
    );
}

fn build(scope: &Scope) -> Graph {
    let mut builder = GraphBuilder::new(scope).unwrap();
    generate(|source, targets| {
        targets.iter().for_each(|&target| builder.push(source.into(), target.into()).unwrap());
    });
    builder.finish().unwrap()
}

/// Differs if any bit of any rank does.
fn digest(graph: &Graph) -> String {
    let mut hasher = DefaultHasher::new();
    bytemuck::cast_slice::<f64, u64>(&graph.ranks(ITERATIONS).unwrap()).hash(&mut hasher);
    format!("ranks {:016x}", hasher.finish())
}

/// The whole of PageRank, loading included, with room for a quarter of the edges' targets.
fn spilled_pagerank() {
    let budget = VERTICES as usize * MEAN_DEGREE * size_of::<u32>() / 4;
    let store = store(budget);
    let digest = digest(&build(&store.scope("pagerank").unwrap()));
    let allowed = (budget + 2 * VERTICES as usize * size_of::<f64>()) / MIB + 48;
    println!(
        "pagerank in {} MiB: {digest}; resident size peaks at {:.0} MiB, \
         and the budget, two rank vectors and 48 MiB make {allowed} MiB",
        budget / MIB,
        status("VmHWM")
    );
}

fn pagerank(criterion: &mut Criterion) {
    let store = store(GIB);
    let scope = store.scope("pagerank").unwrap();
    let spilled = std::thread::spawn(|| in_child("spilled_pagerank"));
    let graph = build(&scope);
    let resident = digest(&graph);
    assert!(spilled.join().unwrap().contains(&resident), "the ranks depend on the budget");
    println!("The ranks are those of the resident graph.\n");

    let (mut sources, mut offsets, mut targets) = (Vec::new(), vec![0], Vec::new());
    for block in graph.links.blocks().unwrap() {
        for (&source, list) in block.unwrap().iter() {
            sources.push(source);
            targets.extend_from_slice(list);
            offsets.push(targets.len() as u32);
        }
    }
    let mut degrees = Vec::new();
    graph.degrees.blocks().unwrap().for_each(|block| degrees.extend_from_slice(&block.unwrap()));

    // Both sides scatter into the same memory, since where it lies changes their speed.
    let count = degrees.len();
    let vectors = std::cell::RefCell::new((graph.ranks(0).unwrap(), vec![0.0; count]));
    let iterate = |step: &dyn Fn(&mut [f64], &mut [f64])| {
        let (ranks, next) = &mut *vectors.borrow_mut();
        ranks.fill(1.0 / count as f64);
        timed(|| step(black_box(ranks), black_box(next)))
    };
    let flat = |ranks: &mut [f64], next: &mut [f64]| {
        next.fill(graph::base_rank(graph::divide(ranks, &degrees, 0.0), count));
        let lists = offsets.windows(2).map(|ends| &targets[ends[0] as usize..ends[1] as usize]);
        graph::spread(sources.iter().zip(lists), ranks, next);
    };
    let cached = |ranks: &mut [f64], next: &mut [f64]| graph.iterate(ranks, next).unwrap();
    compare(
        criterion,
        "pagerank iteration",
        |turns| (0..turns).map(|_| iterate(&flat)).sum(),
        |turns| (0..turns).map(|_| iterate(&cached)).sum(),
    );
}

fn regression(criterion: &mut Criterion) {
    let (store, flat) = (store(GIB), Vec::from_iter(model::points(1).take(POINTS)));
    let points = store.dataset("points").pods().unwrap();
    let cached = points.get_or_compute(0, |writer| writer.extend_from_slice(&flat)).unwrap();
    let ratio = points.size().cached_bytes as f64 / size_of_val(&flat[..]) as f64;
    println!("pod records: cached in {ratio:.4} times their payload\n");

    let (weights, zero) = (&model::TRUTH, model::Vector::default());
    compare(
        criterion,
        "regression iteration",
        rounds(|| model::add_gradients(&flat, black_box(weights), zero)),
        rounds(|| model::add_cached_gradients(&cached, black_box(weights), zero).unwrap()),
    );
}

/// Runs a job in a process of its own, and prints and returns what it says.
fn in_child(job: &str) -> String {
    let output = Command::new(std::env::current_exe().unwrap()).env(JOB, job).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let said = String::from_utf8(output.stdout).unwrap();
    print!("{said}");
    said
}

fn main() {
    match std::env::var(JOB).as_deref() {
        Ok("hold_and_free") => hold_and_free(),
        Ok("spilled_pagerank") => spilled_pagerank(),
        // `cargo test` runs a benchmark unoptimised, which is far too slow at these sizes.
        _ if cfg!(debug_assertions) => {}
        _ => {
            let mut criterion = support::settings().configure_from_args();
            in_child("hold_and_free");
            regression(&mut criterion);
            pagerank(&mut criterion);
        }
    }
}
