//! Applies DataFusion's settings for temporary files to what a session spills through Forebay.
//!
//! A session's queries share one atomic count of the bytes that they have spilled, in a
//! [`SpillAllowance`]. Each spill file or buffer adds to that count through a [`SpillClaim`], which
//! takes its bytes off again when it is dropped. Nothing here locks or waits.
//!
//! These types have nothing to do with a buffer's allowance of memory, or with a claim on a chunk.

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::{TaskContext, memory_pool::human_readable_size};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What the session's `datafusion.runtime` settings allow its queries to spill.
#[derive(Clone, Copy, Debug, Default)]
pub enum SpillLimit {
    /// Nothing is set, so only the store's own quota applies.
    #[default]
    StoreQuota,
    /// `datafusion.runtime.max_temp_directory_size` is set.
    Bytes(u64),
    /// `datafusion.runtime.temp_directory` is set. A store's spill folder is fixed, so the setting
    /// cannot be honoured, and nothing may spill.
    TempDirectorySet,
}

/// A limit, and the bytes that a session's queries have spilled and not yet freed.
#[derive(Clone, Debug, Default)]
pub struct SpillAllowance {
    limit: SpillLimit,
    spilled_bytes: Arc<AtomicU64>,
}

impl SpillAllowance {
    /// The spill allowance of the query that runs in `context`. With none installed, it has no
    /// limit.
    pub fn of(context: &TaskContext) -> Self {
        let allowance = context.session_config().get_extension::<Self>();
        allowance.map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    /// A spill allowance with another limit, which shares this one's count of spilled bytes.
    pub fn with_limit(&self, limit: SpillLimit) -> Self {
        Self { limit, spilled_bytes: self.spilled_bytes.clone() }
    }

    /// Starts a spill claim of no bytes, for one spill file or buffer.
    pub fn claim(&self) -> SpillClaim {
        SpillClaim { allowance: self.clone(), bytes: AtomicU64::new(0) }
    }
}

/// Spilled bytes that count against a spill allowance until this is dropped.
#[derive(Debug)]
pub struct SpillClaim {
    allowance: SpillAllowance,
    bytes: AtomicU64,
}

impl SpillClaim {
    /// Counts bytes that are about to spill, and fails if the settings do not allow them. Refused
    /// bytes also stay counted until the claim is dropped, which the failing query soon does.
    pub fn grow(&self, bytes: usize) -> Result<()> {
        let bytes = bytes as u64;
        self.bytes.fetch_add(bytes, Relaxed);
        let total = self.allowance.spilled_bytes.fetch_add(bytes, Relaxed) + bytes;
        let refusal = match self.allowance.limit {
            SpillLimit::Bytes(limit) if total > limit => resources_err!(
                "the session's spill files would pass {}: raise \
                 datafusion.runtime.max_temp_directory_size",
                human_readable_size(limit as usize)
            ),
            SpillLimit::TempDirectorySet => resources_err!(
                "the query must spill, and Forebay cannot do that to \
                 datafusion.runtime.temp_directory: RESET that setting, and give the folder to \
                 `StoreBuilder::spill_dir`"
            ),
            SpillLimit::Bytes(_) | SpillLimit::StoreQuota => Ok(()),
        };
        // An operator takes a bare `ResourcesExhausted` as its cue to spill and go on. Wrapping it
        // in a context makes it end the query.
        refusal.map_err(|error| error.context("Forebay"))
    }
}

impl Drop for SpillClaim {
    fn drop(&mut self) {
        self.allowance.spilled_bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}
