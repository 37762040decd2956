//! Events for `tracing`, and counters for `metrics`.
//!
//! The rest of the crate builds an [`Event`] and emits it, and only this file names those two
//! crates. Without their features, emitting compiles to nothing.
//!
//! Two rules hold for every event:
//!
//! - It is emitted with no mutex held, since a subscriber is the caller's code, and may call back
//!   into the store.
//! - A counter's labels are constants, and never a name that the user chose, so that the number of
//!   time series stays bounded.

use crate::error::Error;

/// Something that has happened in a store, and that an operator may want to see.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "tracing"), allow(dead_code))]
pub(crate) enum Event<'a> {
    /// One write to a spill file succeeded.
    Spilled { bytes: u64 },
    /// One read from a spill file succeeded.
    Loaded { bytes: u64 },
    /// A request for memory was refused, and its caller gets this error.
    Refused(&'a Error),
    /// A store was built with this problem in its set-up.
    Warned(&'a str),
    /// A change of a table was published. `kind` names the call, such as "append".
    Changed { dataset: u64, kind: &'static str },
    /// Compaction replaced this many neighbouring segments, which had this many live rows.
    Compacted { dataset: u64, segments: u64, rows: u64 },
}

impl Event<'_> {
    /// Passes the event to whichever of `tracing` and `metrics` are compiled in.
    #[inline]
    pub fn emit(self) {
        #[cfg(feature = "tracing")]
        match self {
            Self::Spilled { bytes } => tracing::trace!(target: "forebay", bytes, "spilled"),
            Self::Loaded { bytes } => tracing::trace!(target: "forebay", bytes, "loaded"),
            Self::Warned(warning) => tracing::warn!(target: "forebay", warning, "misconfigured"),
            Self::Refused(error) => tracing::warn!(target: "forebay", %error, "refused"),
            Self::Changed { dataset, kind } => {
                tracing::debug!(target: "forebay", dataset, kind, "changed")
            }
            Self::Compacted { dataset, segments, rows } => {
                tracing::debug!(target: "forebay", dataset, segments, rows, "compacted");
            }
        }
        #[cfg(feature = "metrics")]
        match self {
            Self::Spilled { bytes } => {
                metrics::counter!("forebay_spilled_bytes_total").increment(bytes)
            }
            Self::Loaded { bytes } => {
                metrics::counter!("forebay_loaded_bytes_total").increment(bytes)
            }
            Self::Warned(_) => {}
            Self::Refused(_) => metrics::counter!("forebay_refusals_total").increment(1),
            Self::Changed { kind, .. } => {
                metrics::counter!("forebay_changes_total", "kind" => kind).increment(1)
            }
            Self::Compacted { rows, .. } => {
                metrics::counter!("forebay_compacted_rows_total").increment(rows)
            }
        }
    }
}
