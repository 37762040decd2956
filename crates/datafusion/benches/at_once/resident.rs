//! How much anonymous memory a process has had resident. That leaves out its code.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, sync::Arc, thread, time::Duration};

pub struct PeakResident {
    kibibytes: Arc<AtomicUsize>,
}

impl PeakResident {
    /// Starts a thread that samples the process until it ends.
    pub fn watch(process_id: u32) -> Self {
        let kibibytes = Arc::new(AtomicUsize::new(0));
        let peak = kibibytes.clone();
        thread::spawn(move || {
            while let Some(now) = resident_kibibytes(process_id) {
                peak.fetch_max(now, Relaxed);
                thread::sleep(Duration::from_millis(5));
            }
        });
        Self { kibibytes }
    }

    /// The peak since the last call.
    pub fn take_mebibytes(&self) -> usize {
        self.kibibytes.swap(0, Relaxed) / 1024
    }
}

fn resident_kibibytes(process_id: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{process_id}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    line.split_whitespace().next()?.parse().ok()
}
