//! A made-up container for real processes: a folder that looks like a cgroup, whose usage file the
//! parent keeps up from its children's resident sizes.

use forebay::{Chunk, KIB, MIB, Store};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

/// Tells a child where its container is.
const ROOT_VARIABLE: &str = "FOREBAY_CONTAINER_ROOT";
/// What a child prints to have the usage brought up to date. It then waits for a line.
const GROWN: &str = "<grown>";
const FULL: &str = "<full>";

pub struct Container(tempfile::TempDir);

impl Container {
    pub fn new(limit: usize) -> Self {
        let container = Self(tempfile::tempdir().unwrap());
        container.write("proc/self/cgroup", "0::/");
        container.write("proc/self/mountinfo", "30 24 0:26 / /cgroup rw - cgroup2 cgroup2 rw");
        container.write("cgroup/memory.max", limit);
        container.write("cgroup/memory.stat", "");
        container.set_usage(0);
        container
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn set_usage(&self, bytes: usize) {
        self.write("cgroup/memory.current", bytes);
    }

    /// Replaces a file in one step, so that no reader finds it empty.
    fn write(&self, file: &str, text: impl std::fmt::Display) {
        let (path, draft) = (self.root().join(file), self.root().join("draft"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&draft, format!("{text}\n")).unwrap();
        std::fs::rename(draft, path).unwrap();
    }

    /// Runs `command` twice at once, which must call [`fill_a_store`]. Gives the most that both
    /// processes had resident together, and what each has once both are full.
    pub fn run_two(&self, command: &mut Command) -> (usize, [usize; 2]) {
        command.env(ROOT_VARIABLE, self.root()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut children = [(); 2].map(|()| command.spawn().unwrap());
        let ids = children.each_ref().map(|child| child.id());
        let peak = Mutex::new(0);
        let update = || {
            let mut peak = peak.lock().unwrap();
            let usage = ids.map(resident_size).iter().sum();
            self.set_usage(usage);
            *peak = usage.max(*peak);
        };
        std::thread::scope(|scope| {
            for child in &mut children {
                scope.spawn(|| {
                    let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
                    for line in lines.map(Result::unwrap).take_while(|it| !it.ends_with(FULL)) {
                        if line.ends_with(GROWN) {
                            update();
                            writeln!(child.stdin.as_mut().unwrap()).unwrap();
                        }
                    }
                });
            }
        });
        update();
        let sizes = ids.map(resident_size);
        // Waiting closes a child's input, which ends it.
        children.iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
        (peak.into_inner().unwrap(), sizes)
    }
}

/// The memory of a process that a cgroup could not reclaim. It is 0 for one that has ended.
fn resident_size(id: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    figure.map_or(0, |it| it.split_whitespace().next().unwrap().parse::<usize>().unwrap() * KIB)
}

/// The container that this process has been started in, if it is such a child.
pub fn root_of_this_child() -> Option<PathBuf> {
    std::env::var_os(ROOT_VARIABLE).map(PathBuf::from)
}

/// Puts `bytes` in a store with no stated budget, reads them back, and keeps them until the parent
/// is done. A real cgroup's usage is never behind, so the child waits for an update after each MiB.
pub fn fill_a_store(root: &Path, bytes: usize) {
    const CHUNK: usize = 256 * KIB;
    let wait_for_parent = |message: &str| {
        println!("{message}");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    };
    let report_growth = |number: usize| {
        if number.is_multiple_of(MIB / CHUNK) {
            wait_for_parent(GROWN);
        }
    };
    let store = Store::builder().system_root(root).build().unwrap();
    let source = vec![7; CHUNK];
    let numbers = (0..bytes / CHUNK).inspect(|&number| report_growth(number));
    let chunks: Vec<Chunk> =
        numbers.map(|_| store.account().chunk_from(&source).unwrap()).collect();
    for (number, chunk) in chunks.iter().enumerate() {
        report_growth(number);
        assert!(*chunk.pin().unwrap() == source);
    }
    wait_for_parent(FULL);
}
