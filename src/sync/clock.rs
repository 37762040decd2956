//! The clock, which tests can replace.

use std::sync::LazyLock;
use std::time::Instant;

/// The time. In the simulation it is the simulated machine's. Under loom it stands still, so that
/// every execution is the same.
pub(crate) fn now() -> Instant {
    #[cfg(test)]
    if let Some(now) = crate::machine::with(|machine| machine.now) {
        return now;
    }
    static FROZEN: LazyLock<Instant> = LazyLock::new(Instant::now);
    if cfg!(forebay_loom) { *FROZEN } else { Instant::now() }
}

/// Whether [`now`] is the system's clock, so that another thread can keep time for this one.
pub(crate) fn is_clock_real() -> bool {
    #[cfg(test)]
    if crate::machine::with(|_| ()).is_some() {
        return false;
    }
    !cfg!(forebay_loom)
}
